// Shows how far a run has come: a bar on a terminal, and plain lines anywhere else.
import { count } from "../../batch/table/wording.js";
import { formatBytes } from "../../protocol/units.js";
import { type Output, ProgressLine } from "../../system/progress.js";

const PLAIN_EVERY_MS = 10_000;
const RATE_WINDOW_MS = 60_000;

export interface Reading {
  rows: number;
  done: number;
  failed: number;
  /** Tokens computed so far: prompts less what was shared, and answers. */
  tokens: number;
  memoryBytes?: number;
}

export function formatTime(milliseconds: number): string {
  const seconds = Math.ceil(milliseconds / 1000);
  const hours = Math.floor(seconds / 3600);
  const minutes = Math.floor(seconds / 60) % 60;
  if (hours > 0) return `${hours}h ${minutes}m`;
  return minutes > 0 ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

export class Meter {
  #readings: (Reading & { at: number })[] = [];
  #shownAt = Number.NEGATIVE_INFINITY;
  readonly #line: ProgressLine;

  constructor(private readonly output: Output) {
    this.#line = new ProgressLine(output);
  }

  /** Messages can quote the input, so control characters are removed: a terminal would obey them. */
  say(line: string): void {
    this.#line.print(line.replace(/\p{Cc}/gu, " "));
  }

  show(reading: Reading, now = performance.now()): void {
    const readings = this.#readings;
    readings.push({ ...reading, at: now });
    while (now - (readings[1]?.at ?? now) >= RATE_WINDOW_MS) readings.shift();
    if (this.output.isTTY) {
      this.#line.draw(reading.done / reading.rows, "", this.#describe(reading, now));
    } else if (now - this.#shownAt >= PLAIN_EVERY_MS) {
      this.#shownAt = now;
      this.say(this.#describe(reading, now));
    }
  }

  #describe({ rows, done, failed, tokens, memoryBytes }: Reading, now: number): string {
    const [first = { at: now, done, tokens }] = this.#readings;
    const elapsedMs = now - first.at;
    const parts = [`${count(done)}/${count(rows)} rows`];
    if (failed > 0) parts.push(`${count(failed)} failed`);
    if (elapsedMs > 0) parts.push(`${count(((tokens - first.tokens) * 1000) / elapsedMs)} tokens/s`);
    if (done > first.done)
      parts.push(`${formatTime(((rows - done) * elapsedMs) / (done - first.done))} left`);
    if (memoryBytes !== undefined) parts.push(formatBytes(memoryBytes));
    return parts.join(", ");
  }
}
