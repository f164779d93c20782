// Tells one set of weights from another, without reading all of a file that may have tens of gigabytes.
import { createHash } from "node:crypto";
import { readSync } from "node:fs";
import { open } from "node:fs/promises";
import { setImmediate } from "node:timers/promises";
import { partsOf } from "./split.js";

const SAMPLES = 1024;
const SAMPLE_BYTES = 32 * 2 ** 10;
/** Reads are synchronous, since the garbage of a promise for each is enough to make V8 double its young generation. */
const SAMPLES_BETWEEN_YIELDS = 64;

/** Digests up to 32 MiB of each part, spread evenly. Weights that differ at all differ nearly everywhere. */
export async function fingerprint(ggufPath: string): Promise<string> {
  const digest = createHash("sha256");
  const sample = Buffer.alloc(SAMPLE_BYTES);
  for (const path of partsOf(ggufPath)) {
    await using file = await open(path, "r");
    const { size } = await file.stat();
    const stride = Math.max(SAMPLE_BYTES, Math.ceil(size / SAMPLES));
    digest.update(`${size}:`);
    for (let index = 0; index * stride < size; index++) {
      if (index % SAMPLES_BETWEEN_YIELDS === 0) await setImmediate();
      digest.update(sample.subarray(0, readSync(file.fd, sample, 0, SAMPLE_BYTES, index * stride)));
    }
  }
  return digest.digest("hex");
}
