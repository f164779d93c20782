// Sends a running job's status and chunks to Redis in order, one write at a time. The engine never waits for it: chunks that
// come during a write gather, and go together in the next.
//
// A client may leave, or use the job's record, as soon as it sees a terminal chunk. So those are held back here, and
// stored in the same step as the job's end.
import { operationOf } from "../operations/registry.js";
import type { AnyChunk } from "../protocol/reply.js";
import type { Claim } from "../queue/job/claim.js";

/** Lua can pass on only so many arguments. */
const CHUNKS_PER_WRITE = 500;

export class ClaimWriter {
  #last: Promise<void> = Promise.resolve();
  #failure: { error: unknown } | undefined;
  /** The chunks of a write that has not begun, which can still take more. */
  #gathering: string[] | undefined;
  #position = 0;
  #terminal: string[] = [];

  constructor(private readonly claim: Claim) {}

  start(): void {
    if (!this.claim.direct) this.#then(() => this.claim.start());
  }

  chunk(chunk: AnyChunk): void {
    const place = operationOf(this.claim.record.url).framing?.placeOf(chunk) ?? "inner";
    if (place !== "trailer") for (const json of this.#terminal.splice(0)) this.#append(json);
    if (place === "inner") this.#append(JSON.stringify(chunk));
    else this.#terminal.push(JSON.stringify(chunk));
  }

  restart(): void {
    this.#gathering = undefined;
    this.#position = 0;
    this.#terminal = [];
    this.#then(() => this.claim.discardChunks());
  }

  /** Gives the terminal chunks, for `Claim.finish`. Throws if a write failed, since the stream then has a hole in it. */
  async flush(): Promise<string[]> {
    await this.#last;
    if (this.#failure) throw this.#failure.error;
    return this.#terminal;
  }

  #append(json: string): void {
    if (!this.#gathering || this.#gathering.length === CHUNKS_PER_WRITE) {
      const chunks: string[] = [];
      const position = this.#position;
      this.#gathering = chunks;
      this.#then(() => {
        if (this.#gathering === chunks) this.#gathering = undefined;
        return this.claim.append(position, chunks);
      });
    }
    this.#gathering.push(json);
    this.#position++;
  }

  #then(write: () => Promise<void>): void {
    this.#last = this.#last.then(write).catch((error) => {
      this.#failure ??= { error };
    });
  }
}
