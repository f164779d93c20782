// Tables that Python makes once for a whole test file.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll } from "vitest";
import { python } from "./pandas.js";

/** Returns a function that gives the path of a file that the code made. */
export async function filesMadeBy(code) {
  const folder = mkdtempSync(join(tmpdir(), "plateau-tables-"));
  afterAll(() => rmSync(folder, { recursive: true }));
  await python(code, folder);
  return (name) => join(folder, name);
}
