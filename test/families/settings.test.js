// What a family's import refuses, and what it makes of quantized weights and of adapters. Some tests call openSession().
import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readFloats, readSafetensors } from "../../dist/model/checkpoint/safetensors.js";
import { bytesOf } from "../../dist/model/gguf/format.js";
import { readConfigs } from "../../dist/model/import/checkpoint.js";
import { prepareAdapter, prepareModel } from "../../dist/model/prepare.js";
import { run, scoreDifference } from "../model/compare.js";
import { expectOneLine, scratchFolder } from "../model/scratch.js";
import { writeFolder } from "../support/models-checkpoints.js";
import { quantizeFolder } from "../support/models-quantized.js";
import { encodeSafetensors, seededTensor } from "../support/models-safetensors.js";
import { BOUNDS, expectMedianAgreement, importFiles, meanFrom, open } from "./agreement.js";
import { familyFiles, recordOf, withSettings, writeCheckpoint } from "./checkpoints.js";

const [SLIDING, FULL] = ["sliding_attention", "full_attention"];

test.each([
  ["smollm3", { no_rope_layers: [1, 0, 1, 0, 1] }, /layers without RoPE are not every fourth/],
  ["qwen3-experts", { norm_topk_prob: undefined }, /its norm_topk_prob is false, not true/],
  ["qwen3-experts", { mlp_only_layers: [0] }, /its mlp_only_layers is \[0\], not \[\]/],
  ["qwen3-window", { model_type: "qwen2" }, /its head_dim is 32, not 16/],
  ["qwen3-window", { layer_types: [FULL, "chunked_attention"] }, /its layer_types include chunked_attention/],
  ["gemma3", { layer_types: [FULL] }, /layer_types must have 7 entries/],
  ["gemma3", { attn_logit_softcapping: 50 }, /its attn_logit_softcapping is 50/],
  ["gemma3", { use_bidirectional_attention: true }, /causal attention only/],
  [
    "gemma3",
    { rope_parameters: { sliding_attention: { rope_type: "linear" } } },
    /scaling of its sliding layers/,
  ],
  ["gemma4-e-series", { use_bidirectional_attention: "all" }, /causal attention only/],
  [
    "gemma4-e-series",
    { layer_types: [FULL, SLIDING, SLIDING, FULL] },
    /do not end with a sliding one and a full one/,
  ],
  ["gemma4-e-series", { num_kv_shared_layers: 4 }, /do not end with a sliding one and a full one/],
  ["gpt-oss", { swiglu_limit: 5 }, /its swiglu_limit is 5, not 7/],
  ["minicpm5", { model_type: "minicpm5_moe" }, /its architecture is "minicpm5_moe"/],
])("%s with %j is refused from its config alone", async (name, fields, reason) => {
  const { "config.json": config } = withSettings(familyFiles(name), fields);
  const folder = await writeFolder(scratchFolder(), { "config.json": config });
  await expectOneLine((async () => readConfigs(folder))(), reason);
});

test("experts that config.json miscounts are named, fused or not", async () => {
  for (const name of ["qwen3-experts", "qwen3-experts-fused"]) {
    const files = withSettings(familyFiles(name), { num_local_experts: 5 });
    await expectOneLine(importFiles(files), /has weights of \[4, .*config\.json says \[5, /);
  }
});

test("a wrapper's tensors of five dimensions are left out with its tower", async () => {
  const record = recordOf("gemma3-with-tower");
  const shapes = {
    ...record.shapes,
    "model.visual.patch_embed.proj.weight": [4, 3, 2, 2, 2],
    "mtp.fc.weight": [4, 4],
  };
  const paths = [
    await importFiles(familyFiles("gemma3-with-tower")),
    await importFiles(familyFiles("gemma3-with-tower", { ...record, shapes })),
  ];
  expect(readFileSync(paths[0]).equals(readFileSync(paths[1]))).toBe(true);
});

test("MXFP4 keeps its codes, unless another type is asked for", async () => {
  const [folder, said] = [await writeCheckpoint(scratchFolder(), "gpt-oss-mxfp4"), []];
  const { path } = await prepareModel(folder, {
    cacheDir: scratchFolder(),
    onProgress: ({ task }) => said.push(task),
  });
  expect(said.at(-1)).toMatch(/from MXFP4\. .*\b6 keep their codes in MXFP4/);
  const requantized = await importFiles(familyFiles("gpt-oss-mxfp4"), ":Q8_0");
  expect(statSync(requantized).size).toBeGreaterThan(statSync(path).size);
  await expectMedianAgreement(await open(requantized), "gpt-oss-mxfp4");
});

test.for(["qwen3-experts", "gemma4-e-series"])("%s imports from 8-bit GPTQ", async (name) => {
  const folder = scratchFolder();
  await quantizeFolder(await writeCheckpoint(scratchFolder(), name), folder, "GPTQ, 8 bits");
  const { path } = await prepareModel(folder, { cacheDir: scratchFolder() });
  await expectMedianAgreement(await open(path), name);
});

/** LoRA of rank 1 on every projection, the towers' too, and the checkpoint with that LoRA merged into it. */
async function adapterAndMerged(name) {
  const files = familyFiles(name);
  const [adapter, merged] = [{}, {}];
  for (const [tensor, stored] of await readSafetensors(
    join(await writeFolder(scratchFolder(), files), "model.safetensors"),
  )) {
    const weights = await readFloats(stored);
    merged[tensor] = { dtype: "F32", shape: stored.shape, bytes: bytesOf(weights) };
    if (!tensor.endsWith("_proj.weight")) continue;
    const [rows, columns] = stored.shape;
    const [a, b] = Object.entries({ A: [1, columns], B: [rows, 1] }).map(([side, shape]) => {
      const part = `base_model.model.${tensor.replace(/weight$/, `lora_${side}.weight`)}`;
      adapter[part] = seededTensor(part, shape, { deviation: 0.2 });
      return new Float32Array(adapter[part].bytes.buffer);
    });
    for (let at = 0; at < weights.length; at++) weights[at] += b[Math.floor(at / columns)] * a[at % columns];
  }
  return {
    adapter: {
      "adapter_config.json": { peft_type: "LORA", r: 1, lora_alpha: 1 },
      "adapter_model.safetensors": encodeSafetensors(adapter),
    },
    merged: { ...files, "model.safetensors": encodeSafetensors(merged) },
  };
}

test.for(["smollm3", "gemma3-with-tower", "gemma4-dense"])(
  "%s with an adapter scores as with that adapter merged",
  async (name) => {
    const { adapter, merged } = await adapterAndMerged(name);
    const [{ prompt }] = recordOf(name).scored;
    const ofMerged = await open(await importFiles(merged));
    const { promptLogprobs: logprobs } = await run(ofMerged, { prompt, maxTokens: 0, promptLogprobs: 0 });
    expect(await meanFrom(ofMerged, name)).toBeGreaterThan(BOUNDS.meanInBf16);

    const base = await importFiles(familyFiles(name), ":F32");
    const adapterPaths = [
      await prepareAdapter(await writeFolder(scratchFolder(), adapter), base, { cacheDir: scratchFolder() }),
    ];
    const difference = await scoreDifference(await open(base, { adapterPaths }), [{ prompt, logprobs }], {
      adapter: 0,
    });
    expect(difference).toBeLessThan(BOUNDS.meanInF32);
  },
);
