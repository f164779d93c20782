// Tells one set of weights from another, without reading all of a file that may have tens of gigabytes.
import { createHash } from "node:crypto";
import { open } from "node:fs/promises";
import { partsOf } from "./split.js";

const SAMPLES = 1024;
const SAMPLE_BYTES = 32 * 2 ** 10;

/** Digests up to 32 MiB of each part, spread evenly. Weights that differ at all differ nearly everywhere. */
export async function fingerprint(ggufPath: string): Promise<string> {
  const digest = createHash("sha256");
  const sample = Buffer.alloc(SAMPLE_BYTES);
  for (const path of partsOf(ggufPath)) {
    await using file = await open(path, "r");
    const { size } = await file.stat();
    const stride = Math.max(SAMPLE_BYTES, Math.ceil(size / SAMPLES));
    digest.update(`${size}:`);
    for (let start = 0; start < size; start += stride) {
      const { bytesRead } = await file.read(sample, 0, SAMPLE_BYTES, start);
      digest.update(sample.subarray(0, bytesRead));
    }
  }
  return digest.digest("hex");
}
