// A lock between processes on one path. It only saves work: results are renamed into place, so losing it is harmless.
import { mkdir } from "node:fs/promises";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { lock } from "proper-lockfile";
import { errorCode } from "../protocol/errors.js";

const POLL_MS = 200;

/** `staleMs` is how long a killed process's lock outlives it. */
export async function withLock<T>(
  path: string,
  work: () => Promise<T>,
  onWait?: () => void,
  staleMs = 10_000,
): Promise<T> {
  await mkdir(dirname(path), { recursive: true });
  for (;;) {
    const release = await lock(path, {
      realpath: false,
      stale: staleMs,
      update: 2000,
      onCompromised() {},
    }).catch((error) => {
      if (errorCode(error) !== "ELOCKED") throw error;
    });
    if (release) return work().finally(() => release().catch(() => {}));
    onWait?.();
    await sleep(POLL_MS);
  }
}
