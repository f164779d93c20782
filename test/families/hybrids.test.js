// What is particular to the hybrids' imports. families.test.js compares each with transformers, through openSession().
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { readFloats, readSafetensors } from "../../dist/model/checkpoint/safetensors.js";
import { floatsOf } from "../../dist/model/gguf/floats.js";
import { bytesOf } from "../../dist/model/gguf/format.js";
import { wholeOf } from "../../dist/model/gguf/writer.js";
import { readConfigs } from "../../dist/model/import/checkpoint.js";
import { readWeights } from "../../dist/model/import/weights.js";
import { prepareAdapter } from "../../dist/model/prepare.js";
import { decode } from "../model/blocks.js";
import { meanDifference, run } from "../model/compare.js";
import { expectOneLine, scratchFolder } from "../model/scratch.js";
import { openEngine } from "../support/engines.js";
import { faultEnv } from "../support/faults.js";
import { writeFolder } from "../support/models-checkpoints.js";
import { configOf, packMatrix, RECIPES as SCHEMES } from "../support/models-quantized.js";
import { encodeSafetensors, seededTensor } from "../support/models-safetensors.js";
import { logitScoreFiles, PAIR_TEMPLATE } from "../support/rerankers.js";
import { BOUNDS, importFiles, meanFrom, open } from "./agreement.js";
import { familyFiles, recordOf, withSettings } from "./checkpoints.js";

/** One of each kind of state. */
const DENSE = ["qwen35", "lfm2", "granite-h", "nemotron-h"];
const WITH_EXPERTS = [
  "qwen35-experts",
  "qwen3-next",
  "lfm2-experts",
  "granite-h-experts",
  "nemotron-h-experts",
];

async function scoresOf(session, name, job = {}) {
  const [{ prompt }] = recordOf(name).scored;
  return (await run(session, { prompt, maxTokens: 0, promptLogprobs: 0, ...job })).promptLogprobs;
}

/** A recipe's files, with each tensor replaced by those that `edit` gives for it, if it gives any. */
async function editedFiles(name, edit) {
  const files = familyFiles(name);
  const path = join(await writeFolder(scratchFolder(), files), "model.safetensors");
  const tensors = {};
  for (const [stored, tensor] of await readSafetensors(path)) {
    const edited = edit(stored, await readFloats(tensor), tensor.shape);
    Object.assign(tensors, edited ?? { [stored]: { ...tensor, bytes: await tensor.read() } });
  }
  return { ...files, "model.safetensors": encodeSafetensors(tensors) };
}

test.for([...DENSE, ...WITH_EXPERTS])(
  "%s does not match if its state is lost between two steps",
  async (name, { annotate }) => {
    const path = await importFiles(familyFiles(name), ":F32");
    const [{ prompt }] = recordOf(name).scored;
    onTestFinished(() => vi.unstubAllEnvs());
    // The second step has this token.
    for (const entry of Object.entries(await faultEnv({ loseStateOnToken: prompt[40] })))
      vi.stubEnv(...entry);
    const difference = await meanFrom(await open(path), name);
    expect(difference).toBeGreaterThan(4 * BOUNDS.meanInF32);
    await annotate(`${difference.toFixed(3)} apart`);
  },
);

// Random, narrow weights lose far more to rounding than trained ones do.
describe.for(DENSE)("%s", (name) => {
  test.for([
    [":Q8_0", 0.2],
    [":Q4_K_M", 0.8],
  ])("as %s stays near transformers", async ([quant, bound], { annotate }) => {
    const difference = await meanFrom(await open(await importFiles(familyFiles(name), quant)), name);
    expect(difference).toBeLessThan(bound);
    await annotate(`within ${difference.toFixed(3)}`);
  });
});

// LFM2's last norm has another name, and Granite scales its logits.
test.for(["qwen35", "lfm2", "granite-h"])(
  "%s as a reranker gives the difference of two logprobs",
  async (name) => {
    const [yes, no] = [20, 30];
    const asReranker = logitScoreFiles(
      { true_token_id: yes, false_token_id: no },
      { activation_fn: "torch.nn.Identity" },
    );
    const files = { ...familyFiles(name), ...asReranker, "chat_template.jinja": Buffer.from(PAIR_TEMPLATE) };
    const engine = await openEngine({ model: await importFiles(files, ":F32") });
    const body = { query: "When is high tide?", documents: ["At six.", "The museum is closed.", "At noon."] };
    const { results } = await engine.rerank(body);
    const prompts = await engine.promptTokens({ url: "/v1/rerank", body });

    const generator = await open(await importFiles(familyFiles(name), ":F32"));
    const logprobOf = async (prompt) =>
      (await run(generator, { prompt, maxTokens: 0, promptLogprobs: 0 })).promptLogprobs.at(-1);
    expect(results).toHaveLength(3);
    for (const { index, relevance_score: score } of results)
      expect(score).toBeCloseTo(
        (await logprobOf([...prompts[index], yes])) - (await logprobOf([...prompts[index], no])),
        2,
      );
  },
);

describe("a quantized checkpoint", () => {
  /** The matrices of the text model's layers, but for routers and the few rows that give a delta net's rates. */
  const MATRICES = /^(?!mtp|model\.visual).*(_proj(_qkv|_z|_qkvz)?|\.w\d|shared_mlp\.\w+)\.weight$/;

  async function quantized(name, scheme) {
    const files = await editedFiles(name, (stored, values, shape) =>
      MATRICES.test(stored) && shape[0] % 32 === 0
        ? packMatrix(SCHEMES[scheme], stored.replace(/weight$/, ""), values, shape)
        : undefined,
    );
    return {
      ...files,
      "config.json": { ...JSON.parse(files["config.json"]), quantization_config: configOf(scheme) },
    };
  }

  /** The type and the values of each tensor of an import. */
  async function importedTensors(files, quant) {
    const folder = await writeFolder(scratchFolder(), files);
    const { blueprint, scheme } = readConfigs(folder, "");
    const imported = new Map();
    for (const [name, { type, pieces }] of (await readWeights(folder, blueprint, scheme, quant)).tensors) {
      const bytes = Buffer.from(await wholeOf(pieces()));
      const values = type.startsWith("Q")
        ? Array.from(decode(bytes, type), ({ weight }) => weight)
        : floatsOf(new Uint8Array(bytes), type);
      imported.set(name, { type, values });
    }
    return imported;
  }

  test.for([
    ["qwen35", "AWQ"],
    ["qwen35", "GPTQ, act-order"],
    ["qwen35-experts", "FP8 by block"],
    ["qwen3-next", "W4A16, asymmetric"],
    ["lfm2", "AWQ"],
    ["granite-h", "FP8 by block"],
    ["nemotron-h-experts", "FP8 by block"],
  ])("of %s in %s has each weight where the unquantized one has it", async ([name, scheme]) => {
    const tensors = await importedTensors(await quantized(name, scheme));
    const exact = await importedTensors(familyFiles(name), "F32");
    expect([...tensors.keys()].sort()).toEqual([...exact.keys()].sort());
    expect(
      tensors.get(name === "lfm2" ? "blk.0.shortconv.out_proj.weight" : "blk.0.ssm_out.weight").type,
    ).toBe(SCHEMES[scheme].type);
    for (const [tensor, { type, values }] of tensors) {
      const wanted = exact.get(tensor).values;
      // Four bits cost under a tenth. Weights that were out of place would be off by more than their own size.
      const error =
        meanDifference(values, wanted) /
        meanDifference(
          wanted,
          wanted.map(() => 0),
        );
      expect(error, tensor).toBeLessThan(0.1);
      if (/conv1d|shortconv\.conv|ssm_[ad]$|ssm_dt|gate_inp|exp_probs/.test(tensor))
        expect([tensor, type, error]).toEqual([tensor, "F32", 0]);
    }
  });

  test("whose fused experts are in FP8 is refused by name", async () => {
    const files = await editedFiles("qwen35-experts-fused", (stored, values, shape) =>
      stored.endsWith("experts.down_proj")
        ? {
            [stored]: { dtype: "F8_E4M3", shape, bytes: Buffer.alloc(values.length) },
            [`${stored}_scale_inv`]: seededTensor(stored, [shape[0], 2, 1], { mean: 1, deviation: 0 }),
          }
        : undefined,
    );
    const config = { ...JSON.parse(files["config.json"]), quantization_config: configOf("FP8 by block") };
    await expectOneLine(
      importFiles({ ...files, "config.json": config }),
      /cannot be imported.*experts\.down_proj/,
    );
  });
});

describe("a PEFT adapter", () => {
  const [RANK, ALPHA] = [4, 8];

  /** The adapter's folder, and the checkpoint that merging it would give. */
  async function adapterFor(name, targets) {
    const tensors = {};
    const merged = await editedFiles(name, (stored, values, shape) => {
      if (!targets.test(stored) || !/^(model|backbone)\.(language_model\.)?layers.*weight$/.test(stored))
        return;
      // PEFT names a module as transformers holds it.
      const module = `base_model.model.${stored.replace(/^backbone/, "model").replace(/\.weight$/, "")}`;
      const [outputs, inputs] = [shape[0], values.length / shape[0]];
      const [a, b] = [
        ["A", [RANK, ...shape.slice(1)], inputs ** -0.5],
        ["B", [outputs, RANK], 0.07],
      ].map(([side, size, deviation]) => {
        const tensor = seededTensor(module + side, size, { deviation });
        tensors[`${module}.lora_${side}.weight`] = tensor;
        return new Float32Array(new Uint8Array(tensor.bytes).buffer);
      });
      for (let at = 0; at < values.length; at++) {
        const [row, column] = [Math.floor(at / inputs), at % inputs];
        for (let rank = 0; rank < RANK; rank++)
          values[at] += (ALPHA / RANK) * b[row * RANK + rank] * a[rank * inputs + column];
      }
      return { [stored]: { dtype: "F32", shape, bytes: bytesOf(values) } };
    });
    const folder = await writeFolder(scratchFolder(), {
      "adapter_config.json": { peft_type: "LORA", r: RANK, lora_alpha: ALPHA },
      "adapter_model.safetensors": encodeSafetensors(tensors),
    });
    const base = await importFiles(familyFiles(name), ":F32");
    return { base, merged, prepare: () => prepareAdapter(folder, base, { cacheDir: scratchFolder() }) };
  }

  test.for([...DENSE, "qwen3-next"])(
    "on every linear layer of %s gives what the merged model does",
    async (name) => {
      const { base, merged, prepare } = await adapterFor(
        name,
        /^(?!.*\.experts\.).*(_proj\w*|\.w\d|_linear|expert_gate)\.weight$/,
      );
      const adapted = await scoresOf(await open(base, { adapterPaths: [await prepare()] }), name, {
        adapter: 0,
      });
      const whole = await scoresOf(await open(await importFiles(merged, ":F32")), name);
      expect(meanDifference(adapted, whole)).toBeLessThan(BOUNDS.meanInF32);
      expect(meanDifference(adapted, recordOf(name).scored[0].logprobs)).toBeGreaterThan(0.3);
    },
  );

  test.for([
    ["qwen35", /conv1d/, /conv1d\.lora_A\.weight is not a LoRA matrix of a linear layer/],
    ["nemotron-h-latent", /fc1_latent_proj/, /llama\.cpp would ignore its .*fc1_latent_proj/],
  ])("that %s could not follow is refused by name", async ([name, targets, reason]) => {
    await expectOneLine((await adapterFor(name, targets)).prepare(), reason);
  });
});

test.for([
  ["qwen35", { linear_value_head_dim: 64 }, /linear_value_head_dim is 64/],
  ["qwen35", { layer_types: Array(4).fill("sliding_attention") }, /layer_types include sliding_attention/],
  ["qwen3-next", { mlp_only_layers: [0] }, /mlp_only_layers/],
  ["lfm2", { conv_bias: true }, /conv_bias is true/],
  ["lfm2-experts", { routed_scaling_factor: 2 }, /routed_scaling_factor is 2/],
  ["granite-h", { mamba_expand: 4 }, /mamba_expand is 4/],
  ["granite-h", { time_step_limit: [0, 0.1] }, /time_step_limit/],
  ["granite-h-experts", { layer_types: Array(3).fill("attention") }, /experts and no Mamba layer/],
  ["nemotron-h", { mlp_hidden_act: "silu" }, /mlp_hidden_act is "silu"/],
  ["nemotron-h-experts", { n_group: 2 }, /n_group is 2/],
  ["nemotron-h-experts", { hybrid_override_pattern: "ME*M-" }, /both layers of experts and plain MLPs/],
])("%s with %j is refused by name", async ([name, fields, reason]) => {
  await expectOneLine(importFiles(withSettings(familyFiles(name), fields)), reason);
});
