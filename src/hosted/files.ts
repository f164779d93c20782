// The files of /v1/files: uploads, and the output of batches.
import { join } from "node:path";
import { type Static, Type } from "typebox";
import { PlateauError } from "../protocol/errors.js";
import { secondsOf } from "../protocol/schema.js";
import { formatBytes } from "../protocol/units.js";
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
  /** The size of each file, and of each upload so far. Read from disk when it is first needed. */
  #sizes: Promise<Map<string, number>> | undefined;
  #bytes = 0;

  constructor(
    folder: string,
    private readonly maxBytes: number,
  ) {
    super(join(folder, "files"), "file");
  }

  contentPath(id: string): string {
    return this.pathOf(id, "content");
  }

  /** Counts an upload as `bytes` from now on. Throws a 429 if that does not fit. */
  async reserve(id: string, bytes: number): Promise<void> {
    const sizes = await this.#loadSizes();
    this.#refuseOver(bytes - (sizes.get(id) ?? 0));
    this.#count(sizes, id, bytes);
  }

  /** A batch's output is always written, and so may pass the limit. Then no more batches start. */
  async checkRoom(): Promise<void> {
    await this.#loadSizes();
    this.#refuseOver(0);
  }

  /** For when another process may have changed the folder. */
  recount(): void {
    this.#sizes = undefined;
  }

  override async write(record: FileRecord): Promise<void> {
    await super.write(record);
    this.#count(await this.#loadSizes(), record.id, record.bytes);
  }

  override async remove(id: string): Promise<void> {
    await super.remove(id);
    this.#count(await this.#loadSizes(), id, 0);
  }

  #refuseOver(moreBytes: number): void {
    if (this.#bytes + moreBytes <= this.maxBytes) return;
    const message =
      `Files would take ${formatBytes(this.#bytes + moreBytes)}, over --max-stored-files ` +
      `(${formatBytes(this.maxBytes)}). Delete some, or try again once they have expired.`;
    throw new PlateauError(429, "file_storage_full", message);
  }

  #count(sizes: Map<string, number>, id: string, bytes: number): void {
    this.#bytes += bytes - (sizes.get(id) ?? 0);
    if (bytes > 0) sizes.set(id, bytes);
    else sizes.delete(id);
  }

  #loadSizes(): Promise<Map<string, number>> {
    const load = async () => {
      const sizes = new Map<string, number>();
      // The sweep reports a record that cannot be read.
      for (const id of await this.ids())
        sizes.set(id, (await this.read(id).catch(() => undefined))?.bytes ?? 0);
      this.#bytes = [...sizes.values()].reduce((sum, bytes) => sum + bytes, 0);
      return sizes;
    };
    this.#sizes ??= load().catch((error) => {
      this.recount();
      throw error;
    });
    return this.#sizes;
  }
}
