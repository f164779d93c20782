// A model that cannot run is refused by name, before its weights download.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { llamaSource } from "../../dist/addon/llama-source.js";
import {
  architectureIn,
  REFUSED_ARCHITECTURES,
  RUNNABLE_ARCHITECTURES,
} from "../../dist/model/gguf/architectures.js";
import { aligned } from "../../dist/model/gguf/format.js";
import { encodeHeader } from "../../dist/model/gguf/writer.js";
import { prepareModel } from "../../dist/model/prepare.js";
import { checkpointFiles, fileBytes, writeFolder } from "../support/models-checkpoints.js";
import { startHub } from "./mock-hub.js";
import { expectOneLine, scratchFolder } from "./scratch.js";

const MIB = 2 ** 20;
const WEIGHTS_BYTES = 4 * MIB;

function ggufOf(architecture, earlierKeys = {}) {
  const tensors = new Map([["token_embd.weight", { type: "F32", shape: [WEIGHTS_BYTES / 4] }]]);
  const header = encodeHeader({ ...earlierKeys, "general.architecture": architecture }, tensors);
  return Buffer.concat([header], aligned(header.length) + WEIGHTS_BYTES);
}

async function hubWith(files) {
  const hub = await startHub({ "acme/m@main": files });
  onTestFinished(hub.close);
  hub.servedBytes = 0;
  hub.send = (response, bytes) => {
    hub.servedBytes += bytes.length;
    response.end(bytes);
  };
  const cacheDir = scratchFolder();
  return { hub, pull: () => prepareModel("hf:acme/m", { cacheDir, hub: { url: hub.url } }) };
}

describe("a repository of GGUF files", () => {
  test.each([
    ["rwkv7", /hf:acme\/m has the architecture "rwkv7".*recurrent/],
    ["llada", /"llada".*a token at a time/],
    ["next-year", /"next-year".*does not know it/],
  ])("with %s is refused after its first MiB", async (architecture, reason) => {
    const { hub, pull } = await hubWith({ "m-Q8_0.gguf": ggufOf(architecture, { "general.name": "m" }) });
    await expectOneLine(pull(), reason);
    expect(hub.servedBytes).toBe(MIB);
  });

  test("in parts is refused before any later part", async () => {
    const part = ggufOf("llada");
    const { hub, pull } = await hubWith({ "m-00001-of-00002.gguf": part, "m-00002-of-00002.gguf": part });
    await expectOneLine(pull(), /"llada"/);
    expect(hub.servedBytes).toBe(MIB);
  });

  test("that can run is served each byte once", async () => {
    const file = ggufOf("qwen35");
    const { hub, pull } = await hubWith({ "m-Q8_0.gguf": file });
    expect(readFileSync((await pull()).path).equals(file)).toBe(true);
    expect(hub.servedBytes).toBe(file.length);
  });

  test("that can run arrives whole from a mirror that ignores ranges", async () => {
    const file = ggufOf("llama");
    const { hub, pull } = await hubWith({ "m-Q8_0.gguf": file });
    hub.honoursRange = false;
    expect(readFileSync((await pull()).path).equals(file)).toBe(true);
  });

  test("that names its architecture late is refused once it is here", async () => {
    const { pull } = await hubWith({ "m.gguf": ggufOf("llada", { "general.description": "x".repeat(MIB) }) });
    await expectOneLine(pull(), /"llada"/);
  });
});

test("a checkpoint is refused after its config alone", async () => {
  const files = await checkpointFiles("llama");
  files["config.json"].model_type = "rwkv7";
  const { hub, pull } = await hubWith(files);
  await expectOneLine(pull(), /hf:acme\/m cannot be imported.*"rwkv7"/);
  expect(hub.servedBytes).toBe(fileBytes(files["config.json"]).length);
});

test("a local file is refused from the same list", async () => {
  const path = join(await writeFolder(scratchFolder(), { "m.gguf": ggufOf("eagle3") }), "m.gguf");
  await expectOneLine(prepareModel(path, {}), /m\.gguf has the architecture "eagle3".*draft/);
});

test("a header that is cut anywhere gives its whole architecture, or none", () => {
  const file = ggufOf("qwen35moe");
  const found = Array.from({ length: 100 }, (_, bytes) => architectureIn(file.subarray(0, bytes)));
  expect(new Set(found)).toEqual(new Set([undefined, "qwen35moe"]));
});

test("the list has each architecture of the pinned llama.cpp, once", async () => {
  const source = readFileSync(join(await llamaSource(), "src/llama-arch.cpp"), "utf8");
  const theirs = Array.from(source.matchAll(/\{ LLM_ARCH_\w+,\s+"([\w-]+)"/g), ([, name]) => name);
  expect([...RUNNABLE_ARCHITECTURES, ...REFUSED_ARCHITECTURES].sort()).toEqual(theirs.sort());
});
