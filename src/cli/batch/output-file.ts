// Writes the output, and never over a file that someone has edited or put in its place. The progress file has the digest
// of what the command last wrote.
import { existsSync } from "node:fs";
import { open } from "node:fs/promises";
import { replaceFile } from "../../batch/line-file.js";
import { digestOf, readBlocks } from "../../batch/lines.js";
import type { ProgressFile } from "../../batch/progress-file.js";
import type { Destination } from "./destination.js";

/** The file at the output's name, on this machine or in S3. */
export interface OutputFile {
  digests(): Promise<string[]>;
  /** In one step. A string is a line. `beforeReplace` gets the new file's digests, and may throw to leave the old one. */
  replace(
    content: AsyncIterable<string | Buffer>,
    signal: AbortSignal,
    beforeReplace: (digests: string[]) => Promise<void>,
  ): Promise<void>;
}

/** A file's digest, or none if there is nothing to lose. An empty file is what mktemp leaves. */
export async function digestsOfBlocks(blocks: AsyncIterable<Buffer> | Buffer[]): Promise<string[]> {
  const digest = await digestOf(blocks);
  return digest === (await digestOf([])) ? [] : [digest];
}

export async function digestsOf(path: string): Promise<string[]> {
  if (!existsSync(path)) return [];
  await using file = await open(path, "r");
  return await digestsOfBlocks(readBlocks(file));
}

/** A new file gets the permissions of the file `like`. */
export function outputAt(path: string, like?: string): OutputFile {
  return {
    digests: () => digestsOf(path),
    async replace(content, signal, beforeReplace) {
      const beforeRename = async (draft: string) => beforeReplace(await digestsOf(draft));
      await replaceFile(path, content, { signal, like, beforeRename });
    },
  };
}

export function foreignOutput({ name }: Destination): Error {
  return new Error(
    `${name} is not as plateau batch wrote it, and would be overwritten. Rename it to keep it, or delete it. ` +
      "The same command then writes a new one from the saved rows. --restart discards both it and them.",
  );
}

/** Refuses a file at the output's name that has none of the `known` digests. Returns its `digestsOf`. */
export async function checkOutput(destination: Destination, known: string[]): Promise<string[]> {
  const present = await destination.file.digests();
  if (present.every((digest) => known.includes(digest))) return present;
  throw foreignOutput(destination);
}

/** When this returns, the saved rows outlive the machine. */
export async function saveProgress({ copy }: Destination, progress: ProgressFile): Promise<void> {
  await progress.sync();
  await copy?.save();
}

export async function writeOutput(
  destination: Destination,
  progress: ProgressFile,
  content: AsyncIterable<string | Buffer>,
  signal: AbortSignal,
): Promise<void> {
  let written: string[] = [];
  async function record(outputs: string[]): Promise<void> {
    if (outputs.join() !== progress.outputs?.join()) progress.saveOutputs(outputs);
    await saveProgress(destination, progress);
  }
  await destination.file.replace(content, signal, async (digests) => {
    written = digests;
    // The file may have been edited while the rows ran. After a kill from here on, either one may be in place.
    const present = await checkOutput(destination, progress.outputs ?? []);
    await record([...new Set([...present, ...written])]);
  });
  await record(written);
}
