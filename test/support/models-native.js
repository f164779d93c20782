// The models of native/test/llama/: one for each way in which llama.cpp builds attention or holds weights.
import { mkdir, rm, symlink } from "node:fs/promises";
import { join } from "node:path";
import { generatedModel, hybridModel, quantizedModel, t5Model, tinyAdapter } from "./models.js";
import { generatedProjector, modelWithTileTokens } from "./projectors.js";
import { seeingModel } from "./seeing-models.js";

const GROUPED = { width: 128, heads: 4, kvHeads: 2 };
const quantized = (options) => generatedModel({ ...GROUPED, type: "Q8_0", ...options });
/** Wide enough for K-quants, so that the quantizer mixes types as it does in a real model. */
const converted = async (type, options) =>
  quantizedModel(await generatedModel({ width: 256, heads: 4, ...options }), type);

const GEMMA4 = { architecture: "gemma4", layers: 4, slidingWindow: 16 };
const EXPERTS = { experts: 4 };
/** Each in F32 and in Q8_0. */
const HYBRIDS = {
  qwen35: ["qwen35"],
  qwen35moe: ["qwen35moe"],
  qwen3next: ["qwen3next", EXPERTS],
  lfm2: ["lfm2"],
  lfm2moe: ["lfm2moe", EXPERTS],
  lfm3: ["lfm3"],
  granitehybrid: ["granitehybrid"],
  granitehybrid_experts: ["granitehybrid", EXPERTS],
  nemotron_h: ["nemotron_h"],
  nemotron_h_moe: ["nemotron_h_moe", EXPERTS],
  falcon_h1: ["falcon-h1"],
  jamba: ["jamba"],
  mamba: ["mamba"],
  mamba2: ["mamba2"],
};

const MODELS = {
  llama: () => quantized(),
  adapter: async () => tinyAdapter(1, { base: await quantized() }),
  floats: () => generatedModel(GROUPED),
  q4_0: () => converted("Q4_0"),
  q4_1: () => converted("Q4_1"),
  q3_k_m: () => converted("Q3_K_M"),
  q4_k_m: () => converted("Q4_K_M"),
  q5_k_m: () => converted("Q5_K_M"),
  iq4_xs: () => converted("IQ4_XS"),
  mxfp4_experts: () => converted("MXFP4_MOE", EXPERTS),
  f16: () => converted("F16"),
  bf16: () => converted("BF16"),
  experts: () => quantized({ experts: 4 }),
  gemma2: () => quantized({ architecture: "gemma2", slidingWindow: 16 }),
  sinks: () => quantized({ architecture: "gpt-oss", slidingWindow: 16, experts: 4 }),
  gemma4: () => quantized(GEMMA4),
  gemma4_experts: () => generatedModel({ ...GROUPED, ...GEMMA4, experts: 4 }),
  heads_128: () => generatedModel({ ...GROUPED, architecture: "qwen3", headSize: 128 }),
  gemma2_256: () => generatedModel({ architecture: "gemma2", slidingWindow: 16, headSize: 256, kvHeads: 1 }),
  sinks_64: () =>
    generatedModel({ ...GROUPED, architecture: "gpt-oss", slidingWindow: 16, experts: 4, headSize: 64 }),
  latent: () => generatedModel({ architecture: "deepseek2" }),
  alibi: () => generatedModel({ architecture: "mpt" }),
  bert: () => generatedModel({ architecture: "bert", context: 64 }),
  odd_heads: () => quantized({ headSize: 24 }),
  t5: () => t5Model("Q8_0"),
  phi3: () => generatedModel({ ...GROUPED, architecture: "phi3" }),
  qwen3vl: () => generatedModel({ ...GROUPED, architecture: "qwen3vl", layers: 3 }),
  qwen35_adapter: async () => tinyAdapter(1, { base: await hybridModel("qwen35") }),
  ...Object.fromEntries(
    Object.entries(HYBRIDS).flatMap(([name, [architecture, options]]) => [
      [name, () => hybridModel(architecture, options)],
      [`${name}_q8_0`, () => hybridModel(architecture, { ...options, type: "Q8_0" })],
    ]),
  ),
};

const withProjector = async (model, kind) => ({
  ...(await model),
  projectorPath: await generatedProjector(kind),
});
const SEEING_MODELS = {
  smolvlm: () => seeingModel("smolvlm"),
  smolvlm_bf16: () => seeingModel("smolvlm", "BF16"),
  qwen35_vision: () => seeingModel("qwen35"),
  qwen35_vision_bf16: () => seeingModel("qwen35", "BF16"),
  siglip: () => withProjector(seeingModel("smolvlm"), "janus_pro"),
  pixtral: () => withProjector(seeingModel("smolvlm"), "pixtral"),
  qwen25_vision: () => withProjector(seeingModel("qwen35"), "qwen2.5vl_merger"),
  internvl: () => withProjector(seeingModel("smolvlm"), "internvl"),
  lfm2_vision: () => withProjector(modelWithTileTokens(), "lfm2"),
  minicpm: () => withProjector(modelWithTileTokens(), "resampler"),
};

/** Fills the folder with a link to each, as NAME.gguf, and to its projector as NAME_projector.gguf. */
export async function linkNativeTestModels(folder) {
  await rm(folder, { recursive: true, force: true });
  await mkdir(folder, { recursive: true });
  for (const [name, make] of Object.entries(MODELS))
    await symlink(await make(), join(folder, `${name}.gguf`));
  for (const [name, make] of Object.entries(SEEING_MODELS)) {
    const { path, projectorPath } = await make();
    await symlink(path, join(folder, `${name}.gguf`));
    await symlink(projectorPath, join(folder, `${name}_projector.gguf`));
  }
}
