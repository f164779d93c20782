// A batch's window in Redis: the rows that wait for a worker, and the results that wait for the API.
// A row moves from one to the other in a single step, so of all its attempts only one gives a result.
import type { Redis } from "ioredis";
import type { ReadyRow, RowResult } from "../batch/row.js";
import { FORMAT_VERSION, key } from "../queue/keys.js";
import { defineScript } from "../queue/redis.js";
import type { TraceContext } from "../telemetry/trace-context.js";

/** A chunk's queue entry. It names its rows, so that one which runs again finds only those still unfinished. */
export interface ChunkEntry {
  v: number;
  batch: string;
  rows: number[];
  trace?: TraceContext;
}

/** Results are read in pages of about this many. */
const RESULTS_IN_A_PAGE = 256;

const put = defineScript(`
local rows, results = key("batch-rows", ARGV[1]), key("batch-results", ARGV[1])
redis.call("HSET", rows, "v", ${FORMAT_VERSION})
for at = 3, #ARGV, 2 do
  if redis.call("HEXISTS", results, ARGV[at]) == 0 then redis.call("HSET", rows, ARGV[at], ARGV[at + 1]) end
end
redis.call("PEXPIRE", rows, ARGV[2])
`);

const finish = defineScript(`
local rows, results = key("batch-rows", ARGV[1]), key("batch-results", ARGV[1])
if redis.call("HDEL", rows, ARGV[2]) == 0 then return end
redis.call("HSET", results, ARGV[2], ARGV[3])
if redis.call("HLEN", results) == 1 then
  redis.call("PEXPIRE", results, redis.call("PTTL", rows))
  redis.call("PUBLISH", key("notices"), ARGV[4])
end
`);

export class RowStore {
  /** The notice that results wait, where none did. */
  readonly resultsTopic: string;
  /** The notice that the batch has closed. */
  readonly closedTopic: string;
  readonly #rows: string;
  readonly #results: string;

  constructor(
    private readonly redis: Redis,
    private readonly batchId: string,
  ) {
    this.resultsTopic = `batch-results:${batchId}`;
    this.closedTopic = `batch-closed:${batchId}`;
    this.#rows = key("batch-rows", batchId);
    this.#results = key("batch-results", batchId);
  }

  /** `keepMs` matters only if the API never comes back. */
  async put(rows: ReadyRow[], keepMs: number): Promise<void> {
    const fields = rows.flatMap((row) => [row.index, JSON.stringify(row)]);
    await put(this.redis, this.batchId, Math.ceil(keepMs), ...fields);
  }

  async unfinished(indexes: number[]): Promise<ReadyRow[]> {
    const texts = await this.redis.hmget(this.#rows, ...indexes.map(String));
    return texts.flatMap((text) => (text === null ? [] : [JSON.parse(text)]));
  }

  /** Does nothing for a row that has finished already, or whose batch has closed. */
  async finish(index: number, result: RowResult): Promise<void> {
    await finish(this.redis, this.batchId, index, JSON.stringify(result), this.resultsTopic);
  }

  /** Some of the results that wait; none only if none do. They stay until they are forgotten. */
  async results(): Promise<{ index: number; result: RowResult }[]> {
    for (let cursor = "0"; ; ) {
      const [next, fields] = await this.redis.hscan(this.#results, cursor, "COUNT", RESULTS_IN_A_PAGE);
      cursor = next;
      if (fields.length === 0 && cursor !== "0") continue;
      return fields.flatMap((text, at) =>
        at % 2 === 1 ? [{ index: Number(fields[at - 1]), result: JSON.parse(text) }] : [],
      );
    }
  }

  async forget(indexes: number[]): Promise<void> {
    await this.redis.hdel(this.#results, ...indexes.map(String));
  }

  async isOpen(): Promise<boolean> {
    return (await this.redis.exists(this.#rows)) === 1;
  }

  /** No row can finish after this. */
  async close(): Promise<void> {
    await this.redis.del(this.#rows);
  }
}
