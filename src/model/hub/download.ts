// Downloads one file. What has arrived is kept, so a broken connection or a killed process loses nothing.
import { createHash } from "node:crypto";
import { createReadStream, existsSync, statSync } from "node:fs";
import { mkdir, open, rm, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { buffer } from "node:stream/consumers";
import pRetry from "p-retry";
import { reasonOf } from "../../protocol/errors.js";
import type { OnProgress } from "../../system/progress.js";
import { moveIntoPlace } from "./cache.js";
import { BACKOFF, type HubClient, type HubFile, mayPass, RateLimited } from "./client.js";
import { linkFile, sharedBlob } from "./shared-cache.js";

/** The hub's CDN answers 400 to a request for over 50 GB, so a file comes in ranges of this size. */
const RANGE_BYTES = 2 ** 30;

/** What comes first, and alone, of a file that may yet be refused. */
const START_BYTES = 2 ** 20;

/** A failure that another attempt may get past. */
class Interrupted extends Error {}

function interrupted(error: unknown): never {
  throw error instanceof RateLimited ? error : new Interrupted(reasonOf(error));
}

interface Transfer {
  hub: HubClient;
  file: HubFile;
  /** The path of what has arrived. */
  partial: string;
  onBytes(done: number): void;
}

async function fetchRange({ hub, file, partial, onBytes }: Transfer, wantedBytes: number) {
  const savedBytes = statSync(partial).size;
  const rangeEnd = Math.min(savedBytes + RANGE_BYTES, wantedBytes);
  const { status, headers, body } = await hub.get(file, savedBytes, rangeEnd).catch(interrupted);
  if ((status !== 200 && status !== 206) || !body) {
    await body?.cancel();
    throw mayPass(status) ? new Interrupted(`status ${status}`) : hub.refusal(status);
  }
  // A server that ignores Range starts again from the first byte.
  let at = status === 206 ? Number(/^bytes (\d+)-/.exec(headers.get("content-range") ?? "")?.[1]) : 0;
  const end = status === 206 ? rangeEnd : wantedBytes;
  const reader = body.getReader();
  const output = await open(partial, "r+");
  try {
    if (!(at <= savedBytes)) throw new Interrupted("the server sent another range than it was asked for");
    while (at < end) {
      const { value } = await reader.read().catch(interrupted);
      if (!value) throw new Interrupted("the connection closed early");
      const piece: Uint8Array = value.subarray(0, end - at);
      for (let done = 0; done < piece.length; ) {
        done += (await output.write(piece, done, piece.length - done, at + done)).bytesWritten;
      }
      at += piece.length;
      onBytes(at);
    }
  } finally {
    await reader.cancel().catch(() => {});
    await output.close();
  }
}

async function fetchUpTo(transfer: Transfer, wantedBytes: number) {
  const { file, partial } = transfer;
  await writeFile(partial, "", { flag: "a" });
  const savedBytes = () => statSync(partial).size;
  while (savedBytes() < wantedBytes) {
    const before = savedBytes();
    // An attempt that brings any new byte counts as a success, so the backoff starts afresh after it.
    const fetchSome = () =>
      fetchRange(transfer, wantedBytes).catch((error) => {
        if (!(error instanceof Interrupted) || savedBytes() === before) throw error;
      });
    try {
      await pRetry(fetchSome, { ...BACKOFF, shouldRetry: ({ error }) => error instanceof Interrupted });
    } catch (error) {
      if (!(error instanceof Interrupted)) throw error;
      throw new Error(
        `The download of ${file.path} stopped at ${before} of ${file.sizeBytes} bytes: ${error.message}. Run the command again to go on from there.`,
      );
    }
  }
}

/** The first bytes of a file, which are not kept. */
export async function readStart(hub: HubClient, file: HubFile, bytes: number): Promise<Buffer> {
  const { ok, status, body } = await hub.get(file, 0, bytes);
  if (!ok || !body) throw hub.refusal(status);
  const start = Buffer.alloc(bytes);
  let at = 0;
  for await (const piece of body) {
    at += Buffer.from(piece).copy(start, at);
    if (at === bytes) return start;
  }
  throw new Error(`${file.path} of hf:${hub.name.repository} ended after ${at} bytes.`);
}

async function isIntact(path: string, { checksum, sizeBytes }: HubFile): Promise<boolean> {
  const hash =
    checksum.length === 40 ? createHash("sha1").update(`blob ${sizeBytes}\0`) : createHash("sha256");
  for await (const piece of createReadStream(path, { highWaterMark: 2 ** 20 })) hash.update(piece);
  return hash.digest("hex") === checksum;
}

export interface DownloadOptions {
  onProgress?: OnProgress;
  /** Sees the file's first bytes, and may throw to refuse it before the rest is asked for. */
  checkStart?(start: Buffer): void;
}

/** The caller holds the repository's lock. */
export async function download(
  hub: HubClient,
  file: HubFile,
  path: string,
  { onProgress, checkStart }: DownloadOptions = {},
): Promise<void> {
  if (existsSync(path)) return;
  await mkdir(dirname(path), { recursive: true });
  if (file.localPath) return linkFile(file.localPath, path);
  const { sharedCache } = hub.access;
  const blob = sharedCache && sharedBlob(sharedCache, hub.name, file);
  if (blob) {
    onProgress?.({ task: `Checking ${file.path} in Hugging Face's cache` });
    if (await isIntact(blob, file)) return linkFile(blob, path);
  }
  const partial = `${path}.partial`;
  const task = `Downloading ${hub.name.repository}/${file.path}`;
  const onBytes = (done: number) => onProgress?.({ task, bytes: { done, total: file.sizeBytes } });
  const transfer = { hub, file, partial, onBytes };
  if (checkStart) {
    await fetchUpTo(transfer, Math.min(START_BYTES, file.sizeBytes));
    try {
      checkStart(await buffer(createReadStream(partial, { end: START_BYTES - 1 })));
    } catch (refusal) {
      // These bytes have met no checksum. If they were damaged, the next try must not find them again.
      await rm(partial);
      throw refusal;
    }
  }
  // A power cut can corrupt a partial file, so after a wrong checksum the download starts once more from byte 0.
  for (let attempt = 0; attempt < 2; attempt++) {
    await fetchUpTo(transfer, file.sizeBytes);
    if (await isIntact(partial, file)) return moveIntoPlace(partial, path);
    await rm(partial);
  }
  throw new Error(
    `${file.path} of hf:${hub.name.repository} arrived twice with a checksum that the hub does not list.`,
  );
}
