// Each family's checkpoint, imported, against transformers. openSession() runs each in an engine process.
import { describe, expect, test } from "vitest";
import { readGguf } from "../../dist/model/gguf/reader.js";
import {
  BOUNDS,
  expectAgreement,
  expectMedianAgreement,
  importFiles,
  isMxfp4,
  meanFrom,
  open,
} from "./agreement.js";
import { familyFiles, RECIPES, withSettings } from "./checkpoints.js";

describe.for(Object.keys(RECIPES))("%s", (name) => {
  test("matches transformers in F32", async ({ annotate }) => {
    await annotate(await expectAgreement(await open(await importFiles(familyFiles(name), ":F32")), name));
  });

  test("matches transformers in its own precision", async ({ annotate }) => {
    const session = await open(await importFiles(familyFiles(name)));
    if (isMxfp4(name)) return void (await annotate(await expectMedianAgreement(session, name)));
    const difference = await meanFrom(session, name);
    expect(difference).toBeLessThan(BOUNDS.meanInBf16);
    await annotate(`within ${difference.toFixed(4)}`);
  });
});

const windowOf = ({ config }) => (config.text_config ?? config).sliding_window;
const WITH_WINDOWS = Object.keys(RECIPES).filter((name) => windowOf(RECIPES[name]));

test.for(WITH_WINDOWS)("%s does not match with a window that is off by one", async (name, { annotate }) => {
  for (const error of [-1, 1]) {
    const files = withSettings(familyFiles(name), { sliding_window: windowOf(RECIPES[name]) + error });
    const difference = await meanFrom(await open(await importFiles(files, ":F32")), name);
    expect(difference).toBeGreaterThan(BOUNDS.meanInBf16);
    await annotate(`${difference.toFixed(2)} apart`);
  }
});

test("Gemma 4's import leaves out the towers, and the keys of a layer that shares KV", async () => {
  const names = [...readGguf(await importFiles(familyFiles("gemma4-e-series"))).shapes.keys()];
  expect(names.filter((name) => name.endsWith(".attn_k.weight"))).toEqual([
    "blk.0.attn_k.weight",
    "blk.1.attn_k.weight",
  ]);
});
