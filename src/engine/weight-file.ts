// A GGUF file as it was when an engine was first set up. A later load must find the same weights there.
import { stat } from "node:fs/promises";
import { fingerprint } from "../model/gguf/fingerprint.js";
import { partsOf } from "../model/gguf/split.js";

/** It changes whenever a part is written or replaced, and costs no read. */
async function stampOf(path: string): Promise<string> {
  const parts = await Promise.all(partsOf(path).map((part) => stat(part)));
  return parts.map(({ ino, size, ctimeMs }) => `${ino}:${size}:${ctimeMs}`).join();
}

export class WeightFile {
  private constructor(
    readonly path: string,
    readonly fingerprint: string,
    private lastRead: { stamp: string; fingerprint: string },
  ) {}

  static async open(path: string): Promise<WeightFile> {
    const read = { stamp: await stampOf(path), fingerprint: await fingerprint(path) };
    return new WeightFile(path, read.fingerprint, read);
  }

  /** Throws if the file has gone, or holds other weights. A copy of the same weights passes. */
  async checkUnchanged(): Promise<void> {
    const stamp = await stampOf(this.path);
    if (stamp !== this.lastRead.stamp) this.lastRead = { stamp, fingerprint: await fingerprint(this.path) };
    if (this.lastRead.fingerprint === this.fingerprint) return;
    throw new Error(
      `${this.path} now holds other weights. Put the first file back, or restart to serve the new one.`,
    );
  }
}
