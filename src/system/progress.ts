// Shows progress to a person: a bar that cli-progress redraws on a terminal, and the reporter for downloads and builds.
import cliProgress from "cli-progress";
import { formatBytes } from "../protocol/units.js";

export interface ModelProgress {
  /** What is being done, such as "Downloading model.safetensors". */
  task: string;
  /** A task is measured in one of these, or not at all. */
  bytes?: { done: number; total: number };
  files?: { done: number; total: number };
}

export type OnProgress = (progress: ModelProgress) => void;

export type Output = NodeJS.WritableStream & { isTTY?: boolean; columns?: number };

const BAR_STYLE = { barsize: 20, barCompleteChar: "#", barIncompleteChar: "-" };
const LINE_STYLE = { format: "{before}[{bar}] {after}", linewrap: true, clearOnComplete: true };
/** The bar, its brackets and a space on each side. */
const BAR_COLUMNS = BAR_STYLE.barsize + 4;

/** The last line of a terminal. The library cuts it to the terminal's width, and skips a redraw that changes nothing. */
export class ProgressLine extends cliProgress.SingleBar {
  declare private readonly timer: NodeJS.Timeout | null;

  constructor(private readonly output: Output) {
    super({ ...BAR_STYLE, ...LINE_STYLE, stream: output });
  }

  /** `share` is from 0 to 1. */
  draw(share: number, before: string, after: string): void {
    if (!this.isActive) this.start(1, share, { before, after });
    this.update(share, { before, after });
    this.render();
  }

  /** Writes a line that stays, in the place of the bar if there is one. */
  print(line: string): void {
    this.stop();
    this.output.write(`${line}\n`);
  }

  /** The library's redraw timer would keep the process alive after a task that fails. */
  override render(): void {
    super.render();
    this.timer?.unref();
  }
}

/** Draws a bar on a terminal. Anywhere else it writes a line for each task, and one for each quarter of it. */
export function progressReporter(output: Output = process.stderr): OnProgress {
  const line = new ProgressLine(output);
  let printed = "";
  return ({ task, bytes, files }) => {
    const count = bytes ?? files;
    const percent = count?.total ? (100 * count.done) / count.total : 100;
    const whole = bytes ? formatBytes(bytes.total) : `${files?.total} files`;
    const figures = count ? `${Math.floor(percent)}% of ${whole}` : "";
    if (output.isTTY && percent < 100) {
      // A long name is shortened, so that the figures stay in view.
      const room = Math.max(0, (output.columns || 80) - 1 - BAR_COLUMNS - figures.length);
      return line.draw(percent / 100, `${task.slice(0, room)} `, figures);
    }
    const quarter = `${task} ${Math.floor(percent / 25)}`;
    if (quarter !== printed) line.print(`${task} ${figures}`.trimEnd());
    printed = quarter;
  };
}
