// The files of /v1/files: uploads, and the output of batches.
import type { Readable } from "node:stream";
import type { Redis } from "ioredis";
import { type Static, Type } from "typebox";
import { secondsOf } from "../protocol/schema.js";
import { isId } from "../queue/ids.js";
import { key } from "../queue/keys.js";
import { readPatiently } from "../queue/outage.js";
import type { Entry } from "./catalog.js";
import { endReservation, reserve } from "./catalog-scripts.js";
import type { Total } from "./quotas.js";
import { keyOf, type Stored } from "./record-store.js";
import { notFound, type PageRequest, Records, type RecordsContext } from "./records.js";

export const UPLOAD_PURPOSES = ["batch", "vision", "user_data", "assistants"] as const;
const PURPOSES = [...UPLOAD_PURPOSES, "batch_output"] as const;

export interface FileRecord extends Stored {
  createdAt: number;
  filename: string;
  /** An attachment is data that came inside a request. No route shows it, and it is kept until its `eraseAt`. */
  purpose: (typeof PURPOSES)[number] | "attachment";
  bytes: number;
}

export const FileObject = Type.Object({
  id: Type.String(),
  object: Type.Literal("file"),
  bytes: Type.Integer(),
  created_at: Type.Integer(),
  expires_at: Type.Integer(),
  filename: Type.String(),
  purpose: Type.Unsafe<string>(Type.Enum(PURPOSES)),
  status: Type.Literal("processed"),
});

/** How long a file is kept at most, by its `expires_after`. The bound keeps the end of that time an exact integer. */
export const keptMsOf = (seconds: number) => Math.min(Math.ceil(1000 * seconds), 2 ** 45);

export const contentKey = (id: string) => keyOf("file", id, "content");

/** For a process with only Redis. It does not check the retention, and finds nothing while the catalog is being read again. */
export async function locateFile(redis: Redis, owner: string, id: string) {
  const [record, storeId] = await Promise.all([
    redis.hget(key("catalog", "records"), id),
    redis.hget(key("catalog"), "store"),
  ]);
  if (!isId("file", id) || record === null || storeId === null) return undefined;
  const file: FileRecord = JSON.parse(record);
  return file.owner === owner ? { bytes: file.bytes, storeId, key: contentKey(id) } : undefined;
}

export class Files extends Records<FileRecord> {
  protected readonly limited: Total[] = ["fileBytes", "recordBytes"];

  /** An upload that sends nothing for `idleMs` no longer counts against the limits. */
  constructor(
    context: RecordsContext,
    private readonly idleMs: number,
  ) {
    super(context, "file");
  }

  objectOf(file: FileRecord): Static<typeof FileObject> {
    const { id, bytes, filename, purpose } = file;
    const times = { created_at: secondsOf(file.createdAt), expires_at: secondsOf(this.eraseAtOf(file)) };
    return { id, object: "file", bytes, ...times, filename, purpose, status: "processed" };
  }

  override async find(owner: string, id: string): Promise<FileRecord> {
    const file = await super.find(owner, id);
    if (file.purpose === "attachment") throw notFound("file", id);
    return file;
  }

  /** Throws a 429 if it does not fit. `update` moves its `eraseAt`, and `erase` removes it. */
  async attach(
    file: Required<Pick<Stored, "id" | "owner" | "eraseAt">>,
    content: Uint8Array,
  ): Promise<FileRecord> {
    try {
      await this.reserve(file.id, file.owner, content.length);
      const bytes = await this.context.store.write(contentKey(file.id), content);
      const facts = { revision: 0, createdAt: Date.now(), filename: "", bytes };
      return (await this.create({ ...file, ...facts, purpose: "attachment" })).item;
    } catch (error) {
      await this.abandon(file.id);
      throw error;
    }
  }

  async page(owner: string, { purpose, ...request }: PageRequest & { purpose?: string }) {
    if (purpose === undefined) return this.pageOf(`files ${owner}`, request);
    const known = PURPOSES.find((each) => each === purpose);
    return known ? this.pageOf(`files/${known} ${owner}`, request) : { items: [], hasMore: false };
  }

  /** Read the stream to its end, or destroy it. Throws a 404 if the file has been erased since it was found. */
  async open({ id }: FileRecord): Promise<Readable> {
    const content = await this.context.store.read(contentKey(id));
    if (!content) throw notFound("file", id);
    return content;
  }

  /** Counts an upload in progress as `bytes`. Throws a 429 if that does not fit. */
  async reserve(id: string, owner: string, bytes: number): Promise<void> {
    const { catalog, quotas } = this.context;
    const entry: Entry = { owner, revision: -1, lists: [], totals: { fileBytes: bytes } };
    const limits = quotas.limitsOf(owner, this.limited);
    const ask = () => catalog.run(reserve, { id, entry: JSON.stringify(entry), limits, forMs: this.idleMs });
    // An upload that has begun waits out a short outage of Redis.
    const refusal = await (bytes > 0 ? readPatiently(ask) : ask());
    if (refusal) throw quotas.errorOf(refusal);
  }

  /** For content that has not become a file. A reservation that this cannot end lapses, and a later scan finds the content. */
  async abandon(id: string): Promise<void> {
    await this.context.catalog.run(endReservation, { id }).catch(() => {});
    void this.removeIfUnused(id).catch(() => {});
  }

  protected describe({ owner, purpose, bytes, createdAt }: FileRecord) {
    if (purpose === "attachment") return { lists: [], totals: { fileBytes: bytes } };
    const lists = [`files ${owner}`, `files/${purpose} ${owner}`];
    return { lists, totals: { fileBytes: bytes }, keptSince: createdAt };
  }
}
