// An external merge sort: memory has one run while lines come in, then one line of each run.
import type { LineFile } from "./line-file.js";
import type { ByteRange } from "./lines.js";

const RUN_CHARACTERS = 4 * 2 ** 20;
const MERGE_BLOCK_BYTES = 16 * 2 ** 10;

/** Text that sorts as the number does. */
export const sortableIndex = (index: number) => String(index).padStart(10, "0");

interface Head {
  line: string;
  rest: AsyncGenerator<string>;
}

async function writeRuns(lines: AsyncIterable<string>, scratch: LineFile, runCharacters: number) {
  const runs: ByteRange[] = [];
  let run: string[] = [];
  let characters = 0;
  const endRun = async () => {
    for (const line of run.sort()) await scratch.append(line);
    runs.push({ start: runs.at(-1)?.end ?? 0, end: await scratch.flush() });
    run = [];
    characters = 0;
  };
  for await (const line of lines) {
    run.push(line);
    characters += line.length;
    if (characters >= runCharacters) await endRun();
  }
  await endRun();
  return runs;
}

/** Puts a run's next line among `heads` by binary insertion. They stay in descending order. */
async function insertNextLine(heads: Head[], rest: AsyncGenerator<string>): Promise<void> {
  const { value: line, done } = await rest.next();
  if (done) return;
  let low = 0;
  let high = heads.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((heads[middle] as Head).line > line) low = middle + 1;
    else high = middle;
  }
  heads.splice(low, 0, { line, rest });
}

/** `scratch` is an empty file. */
export async function* sortLines(
  lines: AsyncIterable<string>,
  scratch: LineFile,
  runCharacters = RUN_CHARACTERS,
): AsyncGenerator<string> {
  const heads: Head[] = [];
  for (const run of await writeRuns(lines, scratch, runCharacters)) {
    await insertNextLine(heads, scratch.lines(run, MERGE_BLOCK_BYTES));
  }
  for (let head = heads.pop(); head; head = heads.pop()) {
    yield head.line;
    await insertNextLine(heads, head.rest);
  }
}
