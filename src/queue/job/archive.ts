// Reads the jobs that have moved to a store, in ranges. A pack may be rewritten under a reader, so a reader keeps
// only the job's pack and slot, and asks Redis for their place again as it goes.
import { buffer } from "node:stream/consumers";
import { LRUCache } from "lru-cache";
import { messageOf, PlateauError } from "../../protocol/errors.js";
import { jobNotFound } from "../../protocol/job.js";
import { RANGE_BYTES } from "../../protocol/process-plan.js";
import { type Range, StoreError } from "../../store/file-store.js";
import { Gate } from "../../system/gate.js";
import type { Broker } from "../broker.js";
import { readPatiently } from "../outage.js";
import { MissingFile } from "../store-relay.js";
import type { ChunkPage } from "./jobs.js";
import { defineJobScript } from "./library.js";
import { findPage, HEAD_LENGTH_BYTES, type Head, headBytesOf, parseHead, textOfBlock } from "./packed-job.js";

export type PlaceValues = [
  pack: number,
  slot: number,
  store: string,
  file: string,
  start: number,
  end: number,
  finishedAt: number,
];

export interface ArchivedJob {
  id: string;
  place: PlaceValues;
  head: Head;
}

const readPlace = defineJobScript<PlaceValues | null>(
  "return place_of(tonumber(args.pack), tonumber(args.slot))",
);

const SMALL_READS_AT_ONCE = 64;
/** An open stream buffers several ranges, so only this many readers have one. The others read a range at a time. */
const STREAMS_AT_ONCE = 512;
const STREAM_BYTES = 2 ** 20;
/** The status page and a replayed stream ask for the same heads again and again. */
const CACHED_CHARACTERS = 2 ** 21;
/** Most heads are read once. Each has its job's result, which should not stay in memory long after the job is erased. */
const CACHED_MS = 10_000;

/** Each method throws a 404 if the job is erased meanwhile, and a 503 if its store cannot be read. */
export class Archive {
  readonly #smallReads = new Gate(SMALL_READS_AT_ONCE);
  readonly #streams = new Gate(STREAMS_AT_ONCE);
  readonly #heads = new LRUCache<string, string>({
    maxSize: CACHED_CHARACTERS,
    sizeCalculation: (json) => json.length,
    ttl: CACHED_MS,
    ttlAutopurge: true,
    updateAgeOnGet: true,
  });

  constructor(private readonly broker: Broker) {}

  async open(id: string, place: PlaceValues): Promise<ArchivedJob> {
    const [, slot, , file, start, end] = place;
    const name = `${file} ${slot}`;
    const cached = this.#heads.get(name);
    if (cached) return { id, place, head: parseHead(cached) };
    const size = end - start;
    const readTail = (bytes: number) =>
      this.#whole({ id, place }, { start: Math.max(0, size - bytes), end: size });
    let tail = await readTail(RANGE_BYTES);
    if (headBytesOf(tail) > tail.length) tail = await readTail(headBytesOf(tail));
    const json = tail.subarray(-headBytesOf(tail), -HEAD_LENGTH_BYTES).toString();
    const head = parseHead(json);
    this.#heads.set(name, json);
    return { id, place, head };
  }

  request(job: ArchivedJob): Promise<Buffer> {
    const { resultBytes, requestBytes } = job.head;
    return buffer(this.read(job, { start: resultBytes, end: resultBytes + requestBytes }));
  }

  async chunks(job: ArchivedJob, from: number): Promise<Omit<ChunkPage, "status">> {
    const position = Math.max(from, job.head.firstChunk);
    const page = findPage(job.head, position);
    if (!page) return { position, chunks: [], hasMore: false };
    const [block, ...more] = page.blocks;
    const chunks =
      block && more.length === 0
        ? textOfBlock(await this.#whole(job, block))
            .split("\n")
            .slice(position - page.first)
        : [this.longChunk(job, position, 0)];
    return { position, chunks, hasMore: page.hasMore };
  }

  /** In the same ranges as Redis gave the chunk in, less the first `skipped` of them. */
  async *longChunk(job: ArchivedJob, position: number, skipped: number): AsyncGenerator<string> {
    const page = findPage(job.head, position);
    if (page?.first !== position) throw jobNotFound(job.id);
    for (const block of page.blocks.slice(skipped)) yield textOfBlock(await this.#whole(job, block));
  }

  /** The range counts from the job's start. */
  async *read(
    { id, place }: Omit<ArchivedJob, "head">,
    { start, end }: Required<Range>,
  ): AsyncGenerator<Buffer> {
    let missingFile: string | undefined;
    for (let at = start; at < end; ) {
      const [pack, slot, store, key, offset, , finishedAt] = place;
      const from = at;
      using stream = end - at > RANGE_BYTES ? this.#streams.tryEnter(1) : undefined;
      const stop = Math.min(end, at + (stream ? STREAM_BYTES : RANGE_BYTES));
      const pieces = this.broker.storeReader.read({ store, key }, { start: offset + at, end: offset + stop });
      try {
        for await (const piece of stream ? pieces : [await this.#gather(pieces)]) {
          at += piece.length;
          yield piece;
        }
      } catch (error) {
        // The pack may have a new file by now. And a store may hang up on a slow reader, who goes on from there.
        if (error instanceof MissingFile && key !== missingFile) missingFile = key;
        else if (at === from) throw asStoreError(error);
      }
      if (at === end) return;
      const current = await readPatiently(() => readPlace(this.broker.redis, { pack, slot }));
      // A Redis that has lost its last writes may have given the slot to another job.
      if (current?.[6] !== finishedAt) throw jobNotFound(id);
      place = current;
    }
  }

  #whole(job: Omit<ArchivedJob, "head">, range: Required<Range>): Promise<Buffer> {
    return buffer(this.read(job, range));
  }

  async #gather(pieces: AsyncIterable<Buffer>): Promise<Buffer> {
    using _turn = await this.#smallReads.enter(1);
    return await buffer(pieces);
  }
}

function asStoreError(error: unknown): PlateauError {
  if (error instanceof PlateauError) return error;
  return new StoreError("store_unavailable", `The store could not be read: ${messageOf(error)}`);
}
