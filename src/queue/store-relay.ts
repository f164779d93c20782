// Reads a file of any API's store, from any process. A process that has the store reads the file itself. Any other,
// such as a worker, asks for one range at a time through Redis, and an API that has the store answers.
import { randomUUID } from "node:crypto";
import type { Redis } from "ioredis";
import { messageOf } from "../protocol/errors.js";
import { RANGE_BYTES } from "../protocol/process-plan.js";
import { type FileStore, type Range, readWhole, StoreError } from "../store/file-store.js";
import { Gate } from "../system/gate.js";
import { ALLOW_OOM_LUA } from "./connection.js";
import { key } from "./keys.js";
import type { Notices } from "./notices.js";
import { defineScript } from "./script.js";

/** `store` is the id of the store that has the file. */
export interface FileAddress {
  store: string;
  key: string;
}

/** The store answered, and has no such file. */
export class MissingFile extends StoreError {
  constructor(file: FileAddress) {
    super("store_unavailable", `The store no longer has the file ${file.key}.`);
  }
}

/** How long a request waits for an API to take it, and then for the answer. */
const TAKEN_WITHIN_MS = 5000;
const ANSWERED_WITHIN_MS = 20_000;
const RELAYED_AT_ONCE = 16;
/** This many readers at a time get wide ranges. The others get RANGE_BYTES, which every connection has room for. */
const WIDE_RANGES = 64;
const WIDE_RANGE_BYTES = 4 * RANGE_BYTES;

/** The first byte of an answer. The range or the error's message follows. */
const [FOUND, MISSING, FAILED] = ["+", "?", "!"];

function noAnswer({ store }: FileAddress): StoreError {
  const message = `No API that has the store ${store} answered. Start one, or give every API the same --store.`;
  return new StoreError("store_unavailable", message);
}

const topicOf = (store: string) => `store-reads:${store}`;

// It writes at maxmemory, since reading results is how a full Redis is drained.
const ask = defineScript(`${ALLOW_OOM_LUA}
redis.call("RPUSH", key(args.topic), args.request)
redis.call("PEXPIRE", key(args.topic), ${ANSWERED_WITHIN_MS})
redis.call("PUBLISH", key("notices"), args.topic)
`);

export class StoreReader {
  readonly #turns = new Gate(RELAYED_AT_ONCE);
  readonly #wideRanges = new Gate(WIDE_RANGES);
  /** The last request that got no answer. Those that were waiting behind it do not each wait as long again. */
  #silence: { store: string; at: number } | undefined;

  constructor(
    private readonly redis: Redis,
    private readonly notices: Notices,
    private readonly own?: FileStore,
  ) {}

  /** Each piece is fetched when it is asked for. Throws a `StoreError`, also if the file ends before the range does. */
  async *read(file: FileAddress, { start, end }: Required<Range>): AsyncGenerator<Buffer> {
    const pieces = file.store === this.own?.id ? this.#readOwn : this.#readRelayed;
    let unread = end - start;
    for await (const piece of pieces.call(this, file, start, end)) {
      unread -= piece.length;
      yield piece;
    }
    if (unread > 0) throw new StoreError("store_unavailable", `The store's file ${file.key} is cut short.`);
  }

  async *#readOwn(file: FileAddress, start: number, end: number): AsyncGenerator<Buffer> {
    const stream = await this.own?.read(file.key, { start, end });
    if (!stream) throw new MissingFile(file);
    yield* stream;
  }

  async *#readRelayed(file: FileAddress, start: number, end: number): AsyncGenerator<Buffer> {
    for (let at = start; at < end; ) {
      using wide = this.#wideRanges.tryEnter(1);
      const stop = Math.min(end, at + (wide ? WIDE_RANGE_BYTES : RANGE_BYTES));
      const given = await this.#exchange(file, { start: at, end: stop });
      const [verdict, rest] = [given.toString("latin1", 0, 1), given.subarray(1)];
      if (verdict === MISSING) throw new MissingFile(file);
      if (verdict === FAILED) throw new StoreError("store_unavailable", String(rest));
      yield rest;
      at = stop;
    }
  }

  async #exchange(file: FileAddress, range: Range): Promise<Buffer> {
    const queuedAt = Date.now();
    using _turn = await this.#turns.enter(1);
    if (this.#silence?.store === file.store && this.#silence.at >= queuedAt) throw noAnswer(file);
    const id = `read_${randomUUID()}`;
    const topic = topicOf(file.store);
    const request = JSON.stringify({ id, key: file.key, range });
    await ask(this.redis, { topic, request });
    let given = await this.notices.answerTo(id, TAKEN_WITHIN_MS);
    const isTaken = !given && (await this.redis.lrem(key(topic), 1, request)) === 0;
    if (isTaken) given = await this.notices.answerTo(id, ANSWERED_WITHIN_MS);
    if (given) return given;
    this.#silence = { store: file.store, at: Date.now() };
    throw noAnswer(file);
  }
}

/** Answers other processes' reads of `store` until `signal` aborts. It sends Redis nothing while nobody asks. */
export function relayReads(redis: Redis, notices: Notices, store: FileStore, signal: AbortSignal): void {
  const topic = topicOf(store.id);
  const turns = new Gate(RELAYED_AT_ONCE);
  const answerNext = async () => {
    const request = await redis.lpop(key(topic));
    if (request === null) return;
    const { id, key: file, range } = JSON.parse(request) as { id: string; key: string; range: Range };
    const given = await readWhole(store, file, range).then(
      (bytes) => (bytes ? Buffer.concat([Buffer.from(FOUND), bytes]) : MISSING),
      (error) => FAILED + messageOf(error),
    );
    await notices.answer(id, given);
    await answerNext();
  };
  // Every request sends a notice, and each turn goes on until the list is empty. An asker who gets no answer times out.
  const listening = notices.listen(topic, async () => {
    using turn = turns.tryEnter(1);
    if (turn) await answerNext().catch(() => {});
  });
  signal.addEventListener("abort", () => listening[Symbol.dispose]());
}
