// Which rows of a batch have ended, and their totals, in one byte for each row.
import { tokenCountsOf } from "../operations/registry.js";
import { errorOf, type RowResult, replyOf } from "./row.js";

const STATES = ["pending", "completed", "failed"] as const;
export type RowState = (typeof STATES)[number];

export interface Tally {
  completed: number;
  failed: number;
  promptTokens: number;
  cachedTokens: number;
  completionTokens: number;
}

export class Progress {
  readonly tally: Tally = { completed: 0, failed: 0, promptTokens: 0, cachedTokens: 0, completionTokens: 0 };
  /** How many rows have failed with each error code, those forgotten since included. */
  readonly causes = new Map<string, number>();
  readonly #states: Uint8Array;

  constructor(readonly rows: number) {
    this.#states = new Uint8Array(rows);
  }

  get pending(): number {
    return this.rows - this.tally.completed - this.tally.failed;
  }

  isPending(row: number): boolean {
    return this.stateOf(row) === "pending";
  }

  stateOf(row: number): RowState {
    return STATES[this.#states[row] ?? 0] ?? "pending";
  }

  /** For a result that has been saved. A null result makes its row pending again. */
  protected count(row: number, result: RowResult | null): void {
    const { tally } = this;
    const reply = result && replyOf(result);
    const before = this.stateOf(row);
    const after = reply ? "completed" : result ? "failed" : "pending";
    if (before !== "pending") tally[before]--;
    if (after !== "pending") tally[after]++;
    this.#states[row] = STATES.indexOf(after);
    const cause = result && errorOf(result)?.code;
    if (cause) this.causes.set(cause, (this.causes.get(cause) ?? 0) + 1);
    if (!reply || result?.copied || before === "completed") return;
    const { input, cached, output } = tokenCountsOf(reply);
    tally.promptTokens += input;
    tally.cachedTokens += cached;
    tally.completionTokens += output;
  }
}
