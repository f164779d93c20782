// A batch's rows for the pages of one long TIFF.
import { readFileSync } from "node:fs";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import sharp from "sharp";
import { expect, onTestFinished, test } from "vitest";
import { openDocument } from "../../dist/batch/documents/document-file.js";
import { PageFiles } from "../../dist/batch/documents/pages.js";

const PAGES = 20;
const SIZE = { width: 200, height: 200 };
const bytesRead = () => Number(/^rchar: (\d+)/.exec(readFileSync("/proc/self/io", "utf8"))[1]);

test("the file is read once for all its pages, and a change to it is still noticed", async () => {
  const folder = await mkdtemp(join(tmpdir(), "plateau-tiff-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  const path = join(folder, "scan.tif");
  const greys = Array.from({ length: PAGES }, (_, page) => Buffer.alloc(3 * SIZE.width * SIZE.height, page));
  const raw = { ...SIZE, height: PAGES * SIZE.height, pageHeight: SIZE.height, channels: 3 };
  await sharp(Buffer.concat(greys), { raw }).tiff({ compression: "none" }).toFile(path);
  const file = await openDocument(path, true, { signal: new AbortController().signal });
  const pages = await PageFiles.create(folder, false);
  for (const open of [file, pages]) onTestFinished(() => open[Symbol.asyncDispose]());
  const idOf = await pages.add(file);
  const draw = async (page) => (await pages.find(idOf(page)))[0].decode(SIZE);

  await draw(0);
  const before = bytesRead();
  for (const [page, grey] of greys.entries()) expect(grey.equals(await draw(page))).toBe(true);
  expect(bytesRead() - before).toBeLessThan(file.bytes);

  await writeFile(path, "changed");
  await expect(draw(1)).rejects.toMatchObject({ code: "file_changed" });
});
