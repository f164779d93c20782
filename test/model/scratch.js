// Folders that go when their test ends, and the check that an error is one line.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";

export function scratchFolder() {
  const folder = mkdtempSync(join(tmpdir(), "plateau-model-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export async function expectOneLine(promise, pattern) {
  await expect(promise).rejects.toThrow(pattern);
  await expect(promise).rejects.toThrow(/^[^\n]+$/);
}
