// Writes the output, and never over a file that someone has edited or put in its place. The progress file has the digest
// of what the command last wrote.
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { open } from "node:fs/promises";
import { replaceFile } from "../../batch/line-file.js";
import { readBlocks } from "../../batch/lines.js";
import type { ProgressFile } from "../../batch/progress-file.js";
import type { Destination } from "./destination.js";

/** The file's digest, or none if there is nothing to lose. An empty file is what mktemp leaves. */
export async function digestsOf(path: string): Promise<string[]> {
  if (!existsSync(path)) return [];
  await using file = await open(path, "r");
  if ((await file.stat()).size === 0) return [];
  const hash = createHash("sha256");
  for await (const block of readBlocks(file)) hash.update(block);
  return [hash.digest("hex")];
}

export function foreignOutput({ name }: Destination): Error {
  return new Error(
    `${name} is not as plateau batch wrote it, and would be overwritten. Rename it to keep it, or delete it. ` +
      "The same command then writes a new one from the saved rows. --restart discards both it and them.",
  );
}

/** Refuses a file at the output's name that has none of the `known` digests. Returns its `digestsOf`. */
export async function checkOutput(destination: Destination, known: string[]): Promise<string[]> {
  const present = await digestsOf(destination.output);
  if (present.every((digest) => known.includes(digest))) return present;
  throw foreignOutput(destination);
}

export async function writeOutput(
  destination: Destination,
  progress: ProgressFile,
  content: AsyncIterable<string | Buffer>,
  signal: AbortSignal,
): Promise<void> {
  let written: string[] = [];
  async function record(outputs: string[]): Promise<void> {
    if (outputs.join() === progress.outputs?.join()) return;
    progress.saveOutputs(outputs);
    await progress.sync();
  }
  await replaceFile(destination.output, content, {
    signal,
    like: destination.progress,
    async beforeRename(draft) {
      written = await digestsOf(draft);
      // The file may have been edited while the rows ran. After a kill from here on, either one may be in place.
      const present = await checkOutput(destination, progress.outputs ?? []);
      await record([...new Set([...present, ...written])]);
    },
  });
  await record(written);
}
