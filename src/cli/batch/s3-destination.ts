// An output in S3. The run's working files are in a folder of this machine, which goes once S3 has all of the progress file.
import { createHash, hash } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, rm } from "node:fs/promises";
import { join } from "node:path";
import { locate, openBucket } from "../../batch/input/s3-files.js";
import type { S3Bucket } from "../../store/s3/bucket.js";
import { defaultCacheDir } from "../../system/cache-dir.js";
import { type Destination, hasNoProgress, lock, pathsAround } from "./destination.js";
import { digestsOfBlocks, type OutputFile } from "./output-file.js";
import { ProgressCopy } from "./progress-copy.js";

function outputIn(bucket: S3Bucket, key: string, progressFolder: string): OutputFile {
  return {
    digests: async () => digestsOfBlocks((await bucket.read(key)) ?? []),
    async replace(content, signal, beforeReplace) {
      // A killed run leaves the parts that it had sent. The run does not depend on the right to erase them.
      const isOwn = (each: string) => each === key || each.startsWith(progressFolder);
      await bucket.abortIdleUploads(key, -Infinity, isOwn).catch(() => {});
      // S3 shows nothing of the file until the last of these blocks has been taken.
      async function* blocks() {
        const digest = createHash("sha256");
        for await (const piece of content) {
          const block = typeof piece === "string" ? Buffer.from(`${piece}\n`) : piece;
          digest.update(block);
          yield block;
        }
        await beforeReplace([digest.digest("hex")]);
      }
      await bucket.write(key, blocks(), { signal });
    },
  };
}

export async function claimS3Destination(
  inputs: string[],
  name: string,
  restart: boolean | undefined,
  signal: AbortSignal,
): Promise<Destination> {
  const { bucket: found, key } = await locate(name);
  if (key === "" || key.endsWith("/")) throw new Error(`${name} is a folder. Give -o the name of a file.`);
  if (inputs.includes(name)) throw new Error(`${name} is the input. Give -o another name.`);
  const around = inputs.find((path) => name.startsWith(path.replace(/\/?$/, "/")));
  if (around) throw new Error(`${name} would be part of the input ${around}. Put it outside that folder.`);

  const id = hash("sha256", JSON.stringify([await found.endpoint(), found.name, key])).slice(0, 32);
  const folder = join(defaultCacheDir(), "batches", id);
  const { output, progress, scratch } = pathsAround(join(folder, "output"));
  const progressFolder = `${key}.progress/`;
  const bucket = await openBucket(found.name, { spoolFolder: folder });
  const copy = new ProgressCopy(bucket, progressFolder, progress);
  const held = await lock(id, name);
  let isRestored = false;
  const destination: Destination = {
    name,
    output,
    progress,
    scratch,
    file: outputIn(bucket, key, progressFolder),
    copy,
    async [Symbol.asyncDispose]() {
      await using _held = held;
      const hasRowsToKeep = isRestored ? copy.isBehind : existsSync(progress);
      await copy[Symbol.asyncDispose]();
      if (!hasRowsToKeep) await rm(folder, { recursive: true, force: true });
    },
  };
  try {
    await mkdir(folder, { recursive: true, mode: 0o700 });
    await copy.restore(signal);
    isRestored = true;
    if (!restart && !existsSync(progress) && (await bucket.describe(key))?.bytes) throw hasNoProgress(name);
    return destination;
  } catch (error) {
    await destination[Symbol.asyncDispose]();
    throw error;
  }
}
