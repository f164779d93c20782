// Generated relatives of the product's hybrids, for tests alone. Each is the nearest one, with a few changes.
import { HYBRIDS } from "../../dist/check/models/hybrids.js";
import { attention, blocks, feedForward, transformerKeys } from "../../dist/check/models/layers.js";

const SIGMOID_GATING = 2;

/** `change` takes a tensor's name within its layer, its shape and the layer, and gives rows to replace it, if any. */
function changed({ keys, body, tied }, moreKeys, change) {
  const rows = body.flatMap((row) => {
    const [, prefix = "", layer, name] = row[0].match(/^(blk\.(\d+)\.)?(.*)$/);
    return change(name, row[1], Number(layer))?.map(([part, ...rest]) => [prefix + part, ...rest]) ?? [row];
  });
  return { keys: { ...keys, ...moreKeys }, body: rows, tied };
}

const expertKeys = ({ experts, feedForwardWidth }) => ({
  expert_count: experts,
  expert_used_count: 2,
  expert_feed_forward_length: feedForwardWidth,
});

/** The keys of Mamba-2's layers, and the tensors of one. */
function mamba2Mixer(recipe) {
  const { keys, body } = HYBRIDS.nemotron_h(recipe);
  return {
    keys: Object.fromEntries(Object.entries(keys).filter(([key]) => key.startsWith("ssm."))),
    layer: body
      .filter(([name]) => name.startsWith("blk.0."))
      .map(([name, ...rest]) => [name.slice("blk.0.".length), ...rest]),
  };
}

/** The same for Mamba-1. */
const mambaMixer = ({ width }) => ({
  keys: { "ssm.conv_kernel": 4, "ssm.inner_size": 2 * width, "ssm.state_size": 16, "ssm.time_step_rank": 4 },
  layer: [
    ["attn_norm.weight", [width]],
    ["ssm_in.weight", [4 * width, width]],
    ["ssm_conv1d.weight", [2 * width, 4]],
    ["ssm_conv1d.bias", [2 * width]],
    ["ssm_x.weight", [4 + 2 * 16, 2 * width]],
    ["ssm_dt.weight", [2 * width, 4]],
    ["ssm_dt.bias", [2 * width], { mean: -2, deviation: 0.5 }],
    ["ssm_a", [2 * width, 16], { mean: -0.15, deviation: 0.04 }],
    ["ssm_d", [2 * width]],
    ["ssm_out.weight", [width, 2 * width]],
  ],
});

const stack = ({ width }, layers) => [...blocks(layers), ["output_norm.weight", [width]]];

const recurrent = (mixerOf) => (recipe) => {
  const { keys, layer } = mixerOf(recipe);
  return {
    keys: { ...keys, feed_forward_length: 0, "attention.head_count": 0 },
    body: stack(recipe, Array(recipe.layers).fill(layer)),
  };
};

export const HYBRID_RELATIVES = {
  mamba: recurrent(mambaMixer),
  mamba2: recurrent(mamba2Mixer),
  qwen3next: (recipe) =>
    changed(HYBRIDS.qwen35moe(recipe), {}, (name, [heads, width]) => {
      if (name === "ssm_alpha.weight") return [["ssm_ba.weight", [2 * heads, width]]];
      if (name === "ssm_beta.weight") return [];
    }),
  lfm2moe: (recipe) =>
    changed(
      HYBRIDS.lfm2(recipe),
      { ...expertKeys(recipe), expert_gating_func: SIGMOID_GATING },
      (name, shape) => {
        if (name !== "ffn_gate_inp.weight") return;
        return [
          [name, shape],
          ["exp_probs_b.bias", [recipe.experts]],
        ];
      },
    ),
  // Of its two attending layers, the first has a window. Each head has a gate.
  lfm3(recipe) {
    const keys = {
      "attention.sliding_window": 16,
      "rope.freq_base_swa": { f32: 1000 },
      "attention.sliding_window_pattern": Int32Array.of(0, 1, 0, 0),
    };
    const layout = changed(HYBRIDS.lfm2(recipe), keys, (name, shape) => {
      if (name === "token_embd_norm.weight") return [["output_norm.weight", shape]];
      if (name !== "attn_output.weight") return;
      return [
        [name, shape],
        ["attn_gate.weight", [recipe.heads, recipe.width]],
      ];
    });
    return { ...layout, body: [...layout.body, ["rope_freqs.weight", [recipe.headSize / 2]]] };
  },
  nemotron_h_moe: (recipe) =>
    changed(
      HYBRIDS.nemotron_h(recipe),
      { ...expertKeys(recipe), expert_shared_feed_forward_length: recipe.feedForwardWidth },
      (name, shape) => {
        if (!name.startsWith("ffn_")) return;
        const router = [
          ["ffn_gate_inp.weight", [recipe.experts, recipe.width]],
          ["exp_probs_b.bias", [recipe.experts]],
        ];
        return [
          ...(name === "ffn_up.weight" ? router : []),
          [name.replace(".", "_exps."), [recipe.experts, ...shape]],
          [name.replace(".", "_shexp."), shape],
        ];
      },
    ),
  // Every layer both attends and keeps a state.
  "falcon-h1"(recipe) {
    const { keys, layer } = mamba2Mixer(recipe);
    const network = [
      ["ffn_norm", [recipe.width], { mean: 1, deviation: 0.1 }],
      ...feedForward(recipe).slice(1),
    ];
    return {
      keys: { ...transformerKeys(recipe), ...keys },
      body: stack(recipe, Array(recipe.layers).fill([...layer, ...attention(recipe).slice(1), ...network])),
    };
  },
  jamba(recipe) {
    const { keys, layer } = mambaMixer(recipe);
    const norms = [
      ["ssm_dt_norm.weight", [keys["ssm.time_step_rank"]]],
      ["ssm_b_norm.weight", [keys["ssm.state_size"]]],
      ["ssm_c_norm.weight", [keys["ssm.state_size"]]],
    ];
    const kvHeads = Array.from({ length: recipe.layers }, (_, index) => (index % 2) * recipe.kvHeads);
    const layers = kvHeads.map((heads) => [
      ...(heads > 0 ? attention(recipe) : [...layer, ...norms]),
      ...feedForward(recipe),
    ]);
    return {
      keys: { ...transformerKeys(recipe), ...keys, "attention.head_count_kv": Int32Array.from(kvHeads) },
      body: stack(recipe, layers),
    };
  },
};
