// How far a download or an import has come, and a way to show it to a person.
import { formatBytes } from "../protocol/units.js";

export interface ModelProgress {
  /** What is being done, such as "Downloading model.safetensors". */
  task: string;
  /** Missing when the task cannot be measured. */
  bytes?: { done: number; total: number };
}

export type OnProgress = (progress: ModelProgress) => void;

interface Output {
  write(text: string): unknown;
  isTTY?: boolean;
  columns?: number;
}

const BAR_CELLS = 20;
const CLEAR_LINE = "\r\x1b[K";

/** Draws a bar on a terminal. Anywhere else it writes a line for each task, and one for each quarter of it. */
export function progressReporter(output: Output = process.stderr): OnProgress {
  let shown = "";
  return ({ task, bytes }) => {
    const share = bytes && bytes.total > 0 ? bytes.done / bytes.total : 1;
    const state = `${task} ${Math.floor(share * (output.isTTY ? 1000 : 4))}`;
    if (state === shown) return;
    shown = state;

    const figures = bytes ? ` ${Math.floor(share * 100)}% of ${formatBytes(bytes.total)}` : "";
    if (!output.isTTY) return void output.write(`${task}${figures}\n`);
    const bar = bytes ? ` [${"#".repeat(share * BAR_CELLS).padEnd(BAR_CELLS, "-")}]` : "";
    // A line that wraps cannot be drawn over.
    const room = Math.max(0, (output.columns || 80) - 1 - bar.length - figures.length);
    output.write(`${CLEAR_LINE}${task.slice(0, room)}${bar}${figures}${share === 1 ? "\n" : ""}`);
  };
}
