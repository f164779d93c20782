// Token ids of rendered chats and of plain texts against transformers', for each kind of imported tokenizer.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { parseRequest } from "../../dist/operations/accept.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { openWithoutWeights } from "../../dist/runner/loaded-model.js";
import { hubFolder, realModel, t5Model } from "../support/models.js";
import { checkpoint, checkpointFiles, writeFolder } from "../support/models-checkpoints.js";
import { checkpointRows, safetensorsFile } from "../support/models-safetensors.js";
import { expected } from "./compare.js";
import { scratchFolder } from "./scratch.js";

async function expectSameIds(model, { chats = [], texts = [] }) {
  const prompts = await openWithoutWeights({ model, device: "cpu", threads: 1, slots: 1, context: 256 });
  onTestFinished(() => prompts.close());
  const idsOf = async (url, body) => [
    ...(await prompts.promptTokens(parseRequest(url, body, DEFAULT_LIMITS)))[0],
  ];
  for (const { messages, prompt } of chats) {
    expect.soft(await idsOf("/v1/chat/completions", { messages }), messages.at(-1).content).toEqual(prompt);
  }
  for (const { text, tokens } of texts) {
    expect.soft(await idsOf("/v1/completions", { prompt: text }), text).toEqual(tokens);
  }
  expect.hasAssertions();
}

test("SmolLM2 renders 20 conversations to the same ids", async () => {
  await expectSameIds(await realModel("F32"), expected("smollm2"));
});

test("flan-t5-small reads texts as the same ids", async () => {
  await expectSameIds(await t5Model(), expected("flan-t5"));
});

test.each(["qwen2", "llama3", "llama2", "mistral", "internlm3"])(
  "the %s kind of tokenizer gives the same ids",
  async (kind) => {
    await expectSameIds(await checkpoint(`${kind}-tokenizer`), expected("tokenizers")[`${kind}-tokenizer`]);
  },
);

test.each(["llama2", "mistral"])("%s's tokenizer.model gives the ids of its tokenizer.json", async (kind) => {
  const files = await checkpointFiles(`${kind}-tokenizer`, { tokenizer: `${kind}Model` });
  await expectSameIds(await writeFolder(scratchFolder(), files), expected("tokenizers")[`${kind}-tokenizer`]);
});

test("flan-t5-small's own SentencePiece model gives the ids of its tokenizer.json", async () => {
  const real = await hubFolder("google/flan-t5-small", /^spiece\.model$/);
  const { "tokenizer.json": _, ...files } = await checkpointFiles("t5");
  const folder = await writeFolder(scratchFolder(), {
    ...files,
    "tokenizer.model": readFileSync(join(real, "spiece.model")),
    "model.safetensors": safetensorsFile(checkpointRows({ ...files["config.json"], vocab_size: 32_128 })),
  });
  await expectSameIds(folder, expected("flan-t5"));
});
