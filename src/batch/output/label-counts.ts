// How often a label took each of its values, and how often the model was unsure of it.
import { shorten } from "../../protocol/request-check.js";
import type { TypedCell } from "../table/cell.js";

export const LOW_CONFIDENCE = 0.7;
/** Values past this many are counted in the total alone. */
const MAX_VALUES = 1024;

/** To the decimals that the output has, so that a threshold means the same here and in a spreadsheet. */
export const rounded = (confidence: number) => Number(confidence.toFixed(6));

export const confidenceCell = (confidence: number): TypedCell => ({
  type: "number",
  text: String(rounded(confidence)),
});

export class LabelCounts {
  total = 0;
  /** Rows under LOW_CONFIDENCE. Undefined if no row has a confidence. */
  unsure: number | undefined;
  readonly #counts = new Map<string, number>();

  constructor(readonly name: string) {}

  add(text: string, confidence: number | undefined): void {
    const value = shorten(text);
    const count = this.#counts.get(value);
    if (count !== undefined || this.#counts.size < MAX_VALUES) this.#counts.set(value, (count ?? 0) + 1);
    if (confidence !== undefined) this.unsure = (this.unsure ?? 0) + Number(confidence < LOW_CONFIDENCE);
    this.total++;
  }

  has(text: string): boolean {
    return this.#counts.has(shorten(text));
  }

  /** The most frequent first. */
  get values(): [value: string, count: number][] {
    return [...this.#counts].sort(([, a], [, b]) => b - a);
  }
}
