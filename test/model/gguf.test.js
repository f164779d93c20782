// GGUF files: what is written can be read, and a bad file is a one-line error.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { readGguf } from "../../dist/model/gguf/reader.js";
import { writeGguf } from "../../dist/model/gguf/writer.js";
import { prepareAdapter, prepareModel } from "../../dist/model/prepare.js";
import { progressReporter } from "../../dist/system/progress.js";
import { generatedModel, slidingWindowModel, tinyAdapter, tinyModel } from "../support/models.js";
import { writeFolder } from "../support/models-checkpoints.js";
import { expectOneLine, scratchFolder } from "./scratch.js";

const MODEL = readFileSync(await tinyModel());

test("metadata and shapes come back as they were written", async () => {
  const path = join(scratchFolder(), "a.gguf");
  const text = fc.string({ unit: "binary" });
  const metadata = fc.dictionary(text, fc.oneof(text, fc.boolean(), fc.nat(), fc.array(text)));
  const shapes = fc.array(fc.array(fc.integer({ min: 1, max: 5 }), { minLength: 1, maxLength: 4 }));
  const zeros = (shape) => ({
    type: "F16",
    shape,
    pieces: () => [Buffer.alloc(shape.reduce((a, b) => a * b, 2))],
  });
  const property = fc.asyncProperty(metadata, shapes, async (keys, list) => {
    await writeGguf(path, keys, new Map(list.map((shape, index) => [`t${index}`, zeros(shape)])));
    const header = readGguf(path, { arrays: true });
    expect([...header.metadata]).toEqual(Object.entries(keys));
    expect([...header.shapes.values()]).toEqual(list);
  });
  await fc.assert(property, { seed: 1, numRuns: 50 });
});

test("a file that is cut anywhere is called truncated", () => {
  const path = join(scratchFolder(), "cut.gguf");
  const length = fc.oneof(fc.integer({ min: 4, max: 16_000 }), fc.integer({ min: 4, max: MODEL.length - 1 }));
  const property = fc.property(length, (bytes) => {
    writeFileSync(path, MODEL.subarray(0, bytes));
    expect(() => readGguf(path)).toThrow(`${path} is truncated: it has ${bytes} bytes`);
  });
  fc.assert(property, { seed: 1 });
});

test("a damaged header is read, or refused with the file's name", () => {
  const path = join(scratchFolder(), "damaged.gguf");
  const property = fc.property(fc.nat(1000), fc.nat(255), (at, byte) => {
    writeFileSync(path, Buffer.from(MODEL).fill(byte, at, at + 1));
    try {
      readGguf(path);
    } catch (error) {
      expect(error.message).toMatch(/^\S+damaged\.gguf is [^\n]+$/);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test.each([
  ["missing.gguf", undefined, /missing\.gguf does not exist\.$/],
  ["empty.gguf", Buffer.alloc(0), /is not a GGUF file/],
  ["page.gguf", Buffer.from("<!doctype html>\n<title>Sign in</title>"), /is not a GGUF file/],
  ["pointer.gguf", Buffer.from("version https://git-lfs.github.com/spec/v1\n"), /git lfs pull/],
  ["half.gguf", MODEL.subarray(0, MODEL.length / 2), /is truncated/],
  ["newer.gguf", Buffer.from(MODEL).fill(4, 4, 5), /is GGUF version 4/],
  ["big-00001-of-00002.gguf", MODEL, /big-00002-of-00002\.gguf is missing/],
  ["model.safetensors", MODEL, /Give its folder/],
])("%s is a one-line error", async (name, content, message) => {
  const folder = await writeFolder(scratchFolder(), { [name]: content });
  await expectOneLine(prepareModel(join(folder, name), {}), message);
});

test("a repository's name without hf: gets a hint", async () => {
  await expectOneLine(prepareModel("acme/model", {}), /does not exist.*write hf:acme\/model/);
});

test("a file is served under its stem, and a folder of files is chosen from by quant", async () => {
  const folder = await writeFolder(scratchFolder(), { "a-Q5_0.gguf": MODEL, "a-Q6_K.gguf": MODEL });
  const path = join(folder, "a-Q6_K.gguf");
  expect(await prepareModel(path, {})).toEqual({ path, name: "a-Q6_K" });
  expect((await prepareModel(`${folder}:q6_k`, {})).path).toBe(path);
  await expectOneLine(prepareModel(folder, {}), /has several GGUF files.*:Q5_0, :Q6_K/);
});

test("a GGUF adapter is taken only for a model that it fits", async () => {
  const [adapter, model] = [await tinyAdapter(), await tinyModel()];
  expect(await prepareAdapter(adapter, model)).toBe(adapter);
  await expectOneLine(
    prepareAdapter(adapter, await slidingWindowModel()),
    /it is for llama, and the model is gemma2/,
  );
  await expectOneLine(prepareAdapter(adapter, await generatedModel({ width: 32 })), /64x4 and 4x64.*32x32/);
  await expectOneLine(prepareAdapter(adapter, await generatedModel({ layers: 1 })), /blk\.1.*does not have/);
  await expectOneLine(prepareAdapter(model, model), /is not a LoRA adapter/);
  await expectOneLine(prepareModel(adapter, {}), /is an adapter, not a model/);
});

test("progress is a bar that fits a terminal, and a few lines anywhere else", () => {
  function written(output) {
    const texts = [];
    const report = progressReporter({ ...output, write: (text) => texts.push(text) });
    for (let done = 0; done <= 100; done++)
      report({ task: "Downloading a long name", bytes: { done, total: 100 } });
    return texts;
  }
  expect(written({})).toEqual(
    [0, 25, 50, 75, 100].map((share) => `Downloading a long name ${share}% of 100 B\n`),
  );
  expect(written({ isTTY: true, columns: 48 }).join("").split("\x1b[1G")[51]).toBe(
    "Downloading [##########----------] 50% of 100 B\x1b[0K",
  );
});
