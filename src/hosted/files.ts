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

/** The size of each file, and of each upload so far. */
class Sizes {
  total = 0;
  readonly #byFile = new Map<string, { owner: string; bytes: number }>();
  readonly #byOwner = new Map<string, number>();

  ofFile(id: string): number {
    return this.#byFile.get(id)?.bytes ?? 0;
  }

  ofOwner(owner: string): number {
    return this.#byOwner.get(owner) ?? 0;
  }

  set(id: string, owner: string, bytes: number): void {
    this.delete(id);
    this.#byFile.set(id, { owner, bytes });
    this.#add(owner, bytes);
  }

  delete(id: string): void {
    const file = this.#byFile.get(id);
    if (file) this.#add(file.owner, -file.bytes);
    this.#byFile.delete(id);
  }

  #add(owner: string, bytes: number): void {
    this.total += bytes;
    this.#byOwner.set(owner, this.ofOwner(owner) + bytes);
  }
}

export class Files extends RecordFolder<FileRecord> {
  /** Read from disk when it is first needed. */
  #sizes: Promise<Sizes> | undefined;

  constructor(
    folder: string,
    private readonly maxBytes: number,
    private readonly maxOwnerBytes: number,
  ) {
    super(join(folder, "files"), "file");
  }

  contentPath(id: string): string {
    return this.pathOf(id, "content");
  }

  /** Counts an upload as `bytes` from now on. Throws a 429 if that does not fit. */
  async reserve(id: string, owner: string, bytes: number): Promise<void> {
    const sizes = await this.#loadSizes();
    this.#refuseOver(sizes, owner, bytes - sizes.ofFile(id));
    sizes.set(id, owner, bytes);
  }

  /** A batch's output is always written, and so may pass the limit. Then no more batches start. */
  async checkRoom(owner: string): Promise<void> {
    this.#refuseOver(await this.#loadSizes(), owner, 0);
  }

  /** For when another process may have changed the folder. */
  recount(): void {
    this.#sizes = undefined;
  }

  override async write(record: FileRecord): Promise<void> {
    await super.write(record);
    (await this.#loadSizes()).set(record.id, record.owner, record.bytes);
  }

  override async remove(id: string): Promise<void> {
    await super.remove(id);
    (await this.#loadSizes()).delete(id);
  }

  #refuseOver(sizes: Sizes, owner: string, moreBytes: number): void {
    const check = (whose: string, bytes: number, limit: string, most: number) => {
      if (bytes + moreBytes <= most) return;
      const message =
        `${whose} would take ${formatBytes(bytes + moreBytes)}, over ${limit} ` +
        `(${formatBytes(most)}). Delete some, or try again once they have expired.`;
      throw new PlateauError(429, "file_storage_full", message);
    };
    check("Files", sizes.total, "--max-stored-files", this.maxBytes);
    const share = "its share of --max-stored-files";
    check(`The files of the owner "${owner}"`, sizes.ofOwner(owner), share, this.maxOwnerBytes);
  }

  #loadSizes(): Promise<Sizes> {
    const load = async () => {
      const sizes = new Sizes();
      for (const id of await this.ids()) {
        // The sweep reports a record that cannot be read.
        const record = await this.read(id).catch(() => undefined);
        if (record) sizes.set(id, record.owner, record.bytes);
      }
      return sizes;
    };
    this.#sizes ??= load().catch((error) => {
      this.recount();
      throw error;
    });
    return this.#sizes;
  }
}
