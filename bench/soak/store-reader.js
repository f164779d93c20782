// Reads finished jobs again once they have moved from Redis to the store, where they must be the same.
import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import { key } from "../../dist/queue/keys.js";

/** Longer than a busy machine keeps a caller from its result. The audit does not wait for it to pass. */
export const RETENTION_MS = 120_000;
const MOST_FOLLOWED = 100;

export class StoreReader {
  #followed = [];
  #reads = 0;

  constructor(fleet, coverage) {
    Object.assign(this, { fleet, coverage });
  }

  follow(job) {
    if (this.#followed.length < MOST_FOLLOWED) this.#followed.push(job);
  }

  /** Reads the oldest job that is followed, if it has moved. Every tenth is then deleted, which has its pack rewritten. */
  async readOne() {
    const { redis, call } = this.fleet;
    const [job] = this.#followed;
    if (!job || (await redis.client.exists(key("job", job.id))) || job !== this.#followed[0]) return;
    this.#followed.shift();
    const path = `/v1/jobs/${job.id}`;
    const { status, body } = await call("GET", path);
    if (status === 404 && Date.now() >= 1000 * job.finished_at + RETENTION_MS) return;
    assert.ok(isDeepStrictEqual(body, job), `${job.id} came back as ${JSON.stringify(body).slice(0, 300)}`);
    this.coverage.add("stored");
    if (++this.#reads % 10 === 0) await call("DELETE", path);
  }
}
