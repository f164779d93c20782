// Each family's checkpoint, converted by llama.cpp's own script, against transformers. Published GGUF files are made so.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, test } from "vitest";
import { expectAgreement, expectMedianAgreement, isMxfp4, open } from "../../families/agreement.js";
import { RECIPES, writeCheckpoint } from "../../families/checkpoints.js";
import { convert } from "./convert.js";

const NAMES = Object.keys(RECIPES).filter((name) => RECIPES[name].converts !== false);

let scratch;
beforeAll(async () => {
  scratch = mkdtempSync(join(tmpdir(), "plateau-converter-"));
  const folders = await Promise.all(NAMES.map((name) => writeCheckpoint(join(scratch, name), name)));
  await convert(folders);
}, 1_800_000);
afterAll(() => rmSync(scratch, { recursive: true, force: true }));

test.for(NAMES)("%s from llama.cpp's converter matches transformers", async (name, { annotate }) => {
  const session = await open(join(scratch, name, "converted.gguf"));
  // The converter keeps MXFP4, whatever type it is asked for.
  await annotate(await (isMxfp4(name) ? expectMedianAgreement : expectAgreement)(session, name));
});
