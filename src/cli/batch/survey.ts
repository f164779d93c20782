// The command's first pass: it names the bad lines, and leaves the rows in a temporary file in the order to run them.
import { firstPass } from "../../batch/first-pass.js";
import type { Input } from "../../batch/input/input.js";
import type { LineFile } from "../../batch/line-file.js";
import { isRejected } from "../../batch/row.js";
import type { Limits } from "../../protocol/limits.js";
import { count, type Meter } from "./meter.js";

const MAX_NAMED = 20;

/** Names the first few bad lines, and counts the rest. */
export class BadLines {
  count = 0;

  constructor(
    private readonly meter: Meter,
    private readonly path: string,
  ) {}

  add(line: number, message: string): void {
    if (++this.count <= MAX_NAMED) this.meter.say(`${this.path}:${line}: ${message}`);
  }

  sayHowManyMore(): void {
    if (this.count > MAX_NAMED) this.meter.say(`... and ${count(this.count - MAX_NAMED)} more bad lines.`);
  }
}

export interface Survey {
  rows: LineFile;
  /** Gets each row's own cells, for a table as output: by then the input may have been edited. */
  cells?: LineFile;
  badLines: BadLines;
  limits: Limits;
  scratchFolder: string;
  signal: AbortSignal;
}

/** Returns the number of rows. */
export async function survey(input: Input, { rows, cells, badLines, ...options }: Survey): Promise<number> {
  async function* entries() {
    for await (const entry of input.entries) {
      await cells?.append(JSON.stringify(entry.cells));
      yield entry;
    }
  }
  let total = 0;
  const ordered = firstPass(entries(), {
    ...options,
    onRow(row) {
      total++;
      if (isRejected(row)) badLines.add(row.line, row.error.message);
    },
  });
  for await (const line of ordered) await rows.append(line);
  return total;
}
