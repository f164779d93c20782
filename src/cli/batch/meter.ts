// Shows how far a run has come: a bar on a terminal, and plain lines anywhere else.
import { formatBytes } from "../../protocol/units.js";

const BAR_CELLS = 20;
const CLEAR_LINE = "\r\x1b[K";
const PLAIN_EVERY_MS = 10_000;
const RATE_WINDOW_MS = 60_000;

export interface Output {
  write(text: string): unknown;
  isTTY?: boolean;
  columns?: number;
}

export interface Reading {
  rows: number;
  done: number;
  failed: number;
  /** Tokens computed so far: prompts less what was shared, and answers. */
  tokens: number;
  memoryBytes?: number;
}

export const count = (value: number) => Math.round(value).toLocaleString("en");
export const rowCount = (rows: number) => `${count(rows)} ${rows === 1 ? "row" : "rows"}`;

export function formatTime(milliseconds: number): string {
  const seconds = Math.ceil(milliseconds / 1000);
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  if (hours > 0) return `${hours}h ${minutes}m`;
  return minutes > 0 ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

export class Meter {
  #readings: (Reading & { at: number })[] = [];
  #shownAt = Number.NEGATIVE_INFINITY;
  #barIsUp = false;

  constructor(private readonly output: Output) {}

  /** Messages can quote the input, which must not be able to steer the terminal. */
  say(line: string): void {
    this.output.write(`${this.#barIsUp ? CLEAR_LINE : ""}${line.replace(/\p{Cc}/gu, " ")}\n`);
    this.#barIsUp = false;
  }

  show(reading: Reading, now = performance.now()): void {
    const readings = this.#readings;
    readings.push({ ...reading, at: now });
    while (now - (readings[1]?.at ?? now) >= RATE_WINDOW_MS) readings.shift();
    if (this.output.isTTY) {
      const bar = "#".repeat((BAR_CELLS * reading.done) / reading.rows).padEnd(BAR_CELLS, "-");
      const [room, text] = [(this.output.columns || 80) - 1, this.#describe(reading, now)];
      // A line that wraps cannot be drawn over.
      this.output.write(
        CLEAR_LINE + (text.length + BAR_CELLS + 3 > room ? text.slice(0, room) : `[${bar}] ${text}`),
      );
      this.#barIsUp = true;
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
