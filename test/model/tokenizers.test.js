// Token ids of rendered chats and of plain texts against transformers', for each kind of imported tokenizer.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "vitest";
import { hubFolder, realModel, t5Model } from "../support/models.js";
import { checkpoint, checkpointFiles, writeFolder } from "../support/models-checkpoints.js";
import { checkpointRows, safetensorsFile } from "../support/models-safetensors.js";
import { expected } from "./compare.js";
import { scratchFolder } from "./scratch.js";
import { expectSameIds } from "./token-ids.js";

test("SmolLM2 renders 20 conversations to the same ids", async () => {
  await expectSameIds(await realModel("F32"), expected("smollm2"));
});

test("flan-t5-small reads texts as the same ids", async () => {
  await expectSameIds(await t5Model(), expected("flan-t5"));
});

test.each([
  "qwen2",
  "llama3",
  "llama2",
  "mistral",
  "internlm3",
  "qwen35",
  "gpt-oss",
  "tekken",
  "minicpm5",
  "lfm2",
  "granite4",
  "gemma3",
  "gemma4",
])("the %s kind of tokenizer gives the same ids", async (kind) => {
  await expectSameIds(await checkpoint(`${kind}-tokenizer`), expected("tokenizers")[`${kind}-tokenizer`]);
});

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
