// The files of /v1/files: uploads, and the output of batches.
import { join } from "node:path";
import { type Static, Type } from "typebox";
import { secondsOf } from "../protocol/schema.js";
import { type Owned, RecordFolder } from "./record-folder.js";

export interface FileRecord extends Owned {
  createdAt: number;
  eraseAt: number;
  filename: string;
  purpose: "batch" | "batch_output";
  bytes: number;
}

export const FileObject = Type.Object({
  id: Type.String(),
  object: Type.Literal("file"),
  bytes: Type.Integer(),
  created_at: Type.Integer(),
  expires_at: Type.Integer(),
  filename: Type.String(),
  purpose: Type.Enum(["batch", "batch_output"]),
  status: Type.Literal("processed"),
});

export function fileObjectOf(record: FileRecord): Static<typeof FileObject> {
  const { id, bytes, filename, purpose } = record;
  const times = { created_at: secondsOf(record.createdAt), expires_at: secondsOf(record.eraseAt) };
  return { id, object: "file", bytes, ...times, filename, purpose, status: "processed" };
}

export class Files extends RecordFolder<FileRecord> {
  constructor(folder: string) {
    super(join(folder, "files"), "file");
  }

  contentPath(id: string): string {
    return this.pathOf(id, "content");
  }
}
