// Models that see: tiny checkpoints with seeded weights, which the product imports, and SmolVLM itself.
import { readFileSync } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { join } from "node:path";
import { spreadOf } from "../../dist/check/models/weights.js";
import { quantize } from "../../dist/engine/quantize.js";
import { prepareModel } from "../../dist/model/prepare.js";
import { makeOnce } from "../../dist/system/build-step.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";
import { generatorDigest } from "./models.js";
import { writeFolder } from "./models-checkpoints.js";
import { checkpointRows, encodeSafetensors, seededTensor } from "./models-safetensors.js";
import { TOKENIZERS } from "./models-tokenizers.js";

const times = (count, make) => Array.from({ length: count }, (_, index) => make(index)).flat();
const under = (prefix, rows) => rows.map(([name, ...rest]) => [`${prefix}.${name}`, ...rest]);
const biased = (name, shape, gain) => [
  [`${name}.weight`, shape, gain],
  [`${name}.bias`, [shape[0]], { deviation: 0.1 }],
];

const [WIDTH, TOWER_WIDTH, TOWER_INNER, VOCABULARY] = [128, 64, 96, 576];
const DECODER = {
  ...{ vocab_size: VOCABULARY, hidden_size: WIDTH, intermediate_size: 192, max_position_embeddings: 8192 },
  ...{ num_attention_heads: 2, num_key_value_heads: 1, head_dim: 64, rms_norm_eps: 1e-6 },
  ...{ bos_token_id: null, eos_token_id: 509, pad_token_id: null },
};
const NORMALIZED = { image_mean: [0.5, 0.45, 0.4], image_std: [0.5, 0.55, 0.6] };

/** ChatML, with this text in place of each image. */
const templateWith = (marker) =>
  String.raw`
{%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\n' }}
  {%- if message.content is string %}{{ message.content }}{% else %}
    {%- for part in message.content %}{{ part.text if part.type == 'text' else '${marker}' }}{% endfor %}
  {%- endif %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}`.trim();

/** A picture is scaled to 3 tiles on its longer side, and an overview follows them. By default a tile has 16 tokens. */
function idefics3(
  type,
  name,
  { tile = 64, patch = 8, merge = 2, width = TOWER_WIDTH, inner = TOWER_INNER, hasMarks = true } = {},
) {
  const side = Math.floor(tile / patch);
  const text_config = { ...DECODER, model_type: "llama", num_hidden_layers: 2, rope_theta: 1000 };
  const layer = [
    ...["layer_norm1", "layer_norm2"].flatMap((norm) => biased(norm, [width])),
    ...["q", "k", "v", "out"].flatMap((part) => biased(`self_attn.${part}_proj`, [width, width])),
    ...biased("mlp.fc1", [inner, width]),
    ...biased("mlp.fc2", [width, inner]),
  ];
  const marks = [
    ...["<global-img>", "<end_of_utterance>"],
    ...times(6, (row) => times(6, (column) => `<row_${row + 1}_col_${column + 1}>`)),
  ];
  return {
    config: {
      ...{ model_type: type, architectures: [`${name}ForConditionalGeneration`], text_config },
      ...{ image_token_id: 512, pad_token_id: 507, scale_factor: merge, tie_word_embeddings: false },
      vision_config: {
        ...{ hidden_size: width, intermediate_size: inner, num_attention_heads: 2 },
        ...{ num_hidden_layers: 2, image_size: tile, patch_size: patch, layer_norm_eps: 1e-6 },
      },
    },
    preprocessor: {
      ...{ image_processor_type: `${name}ImageProcessor`, ...NORMALIZED },
      ...{ size: { longest_edge: 3 * tile }, max_image_size: { longest_edge: tile } },
    },
    processor: { processor_class: `${name}Processor`, image_seq_len: (side / merge) ** 2 },
    template: templateWith("<image>"),
    tokens: ["<image>", "<fake_token_around_image>", ...(hasMarks ? marks : ["<end_of_utterance>"])],
    rows: [
      ...checkpointRows(text_config).map(([tensor, ...rest]) => [
        tensor.replace(/^model/, "model.text_model"),
        ...rest,
      ]),
      ...under("model.vision_model", [
        ...biased("embeddings.patch_embedding", [width, 3, patch, patch], { deviation: 0.07 }),
        ["embeddings.position_embedding.weight", [side ** 2, width], { deviation: 0.5 }],
        ...times(2, (index) => under(`encoder.layers.${index}`, layer)),
        ...biased("post_layernorm", [width]),
      ]),
      ["model.connector.modality_projection.proj.weight", [WIDTH, merge ** 2 * width]],
    ],
  };
}

function qwenDecoderRows({ layer_types: kinds, num_experts: experts }) {
  const norm = (name, width = WIDTH, mean = 0) => [`${name}.weight`, [width], { mean, deviation: 0.1 }];
  const feedForward = (inner) => [
    ...["gate", "up"].map((part) => [`${part}_proj.weight`, [inner, WIDTH]]),
    ["down_proj.weight", [WIDTH, inner]],
  ];
  const mixers = {
    // Attention is sharp and outweighs the rest, so that a token at a wrong position changes what follows.
    full_attention: under("self_attn", [
      ["q_proj.weight", [256, WIDTH]],
      ...["k", "v"].map((part) => [`${part}_proj.weight`, [64, WIDTH]]),
      ["o_proj.weight", [WIDTH, 128], 4],
      ...["q_norm", "k_norm"].map((name) => norm(name, 64, 0.5)),
    ]),
    linear_attention: under("linear_attn", [
      ["in_proj_qkv.weight", [128, WIDTH]],
      ["in_proj_z.weight", [64, WIDTH]],
      ...["a", "b"].map((part) => [`in_proj_${part}.weight`, [2, WIDTH]]),
      ["conv1d.weight", [128, 1, 4]],
      ["A_log", [2], { mean: -2.5, deviation: 0.7 }],
      ["dt_bias", [2], { mean: -1, deviation: 0.5 }],
      norm("norm", 32, 1),
      ["out_proj.weight", [WIDTH, 64]],
    ]),
  };
  const withExperts = [
    ["gate.weight", [experts, WIDTH]],
    ...times(experts, (expert) => under(`experts.${expert}`, feedForward(32))),
    ...under("shared_expert", feedForward(64)),
    ["shared_expert_gate.weight", [1, WIDTH]],
  ];
  const layerOf = (kind) => [
    ...[norm("input_layernorm"), norm("post_attention_layernorm"), ...mixers[kind]],
    ...under("mlp", experts ? withExperts : feedForward(DECODER.intermediate_size)),
  ];
  return [
    ["embed_tokens.weight", [VOCABULARY, WIDTH], 8],
    ...kinds.flatMap((kind, index) => under(`layers.${index}`, layerOf(kind))),
    norm("norm"),
  ];
}

/** A picture keeps its shape, at a token for each 32 by 32 pixels, and takes 4 to 256 tokens. */
function qwen35(type, name, experts) {
  const text_config = {
    ...{ ...DECODER, ...experts, num_hidden_layers: 4, linear_conv_kernel_dim: 4 },
    layer_types: ["linear_attention", "full_attention", "linear_attention", "full_attention"],
    ...{
      linear_num_key_heads: 1,
      linear_num_value_heads: 2,
      linear_key_head_dim: 32,
      linear_value_head_dim: 32,
    },
    rope_parameters: {
      ...{ rope_type: "default", rope_theta: 100, partial_rotary_factor: 0.5 },
      ...{ mrope_interleaved: true, mrope_section: [6, 5, 5] },
    },
  };
  const layer = [
    ...["norm1", "norm2"].flatMap((norm) => biased(norm, [TOWER_WIDTH])),
    ...biased("attn.qkv", [3 * TOWER_WIDTH, TOWER_WIDTH], 1.3),
    ...biased("attn.proj", [TOWER_WIDTH, TOWER_WIDTH]),
    ...biased("mlp.linear_fc1", [TOWER_INNER, TOWER_WIDTH]),
    ...biased("mlp.linear_fc2", [TOWER_WIDTH, TOWER_INNER]),
  ];
  return {
    config: {
      ...{ model_type: type, architectures: [`${name}ForConditionalGeneration`], text_config },
      ...{ image_token_id: 512, video_token_id: 513, vision_start_token_id: 514, vision_end_token_id: 515 },
      tie_word_embeddings: false,
      vision_config: {
        ...{ depth: 2, hidden_size: TOWER_WIDTH, intermediate_size: TOWER_INNER, num_heads: 2 },
        ...{ patch_size: 16, out_hidden_size: WIDTH, num_position_embeddings: 36 },
      },
    },
    preprocessor: {
      ...{ image_processor_type: "Qwen2VLImageProcessorFast", ...NORMALIZED },
      ...{ patch_size: 16, temporal_patch_size: 2, merge_size: 2 },
      size: { shortest_edge: 4 * 32 * 32, longest_edge: 256 * 32 * 32 },
    },
    processor: { processor_class: "Qwen3VLProcessor" },
    template: templateWith("<|vision_start|><|image_pad|><|vision_end|>"),
    tokens: ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"],
    rows: [
      ...under("model.language_model", qwenDecoderRows(text_config)),
      ["lm_head.weight", [VOCABULARY, WIDTH], 3],
      ...under("model.visual", [
        ...biased("patch_embed.proj", [TOWER_WIDTH, 3, 2, 16, 16], { deviation: 0.025 }),
        ["pos_embed.weight", [36, TOWER_WIDTH], { deviation: 0.5 }],
        ...times(2, (index) => under(`blocks.${index}`, layer)),
        ...biased("merger.norm", [TOWER_WIDTH]),
        ...biased("merger.linear_fc1", [4 * TOWER_WIDTH, 4 * TOWER_WIDTH]),
        ...biased("merger.linear_fc2", [WIDTH, 4 * TOWER_WIDTH], 1.5),
      ]),
    ],
  };
}

/** Every token goes to all the experts, so that no near-tie between two can move its scores. */
const EXPERTS = {
  ...{ num_experts: 2, num_experts_per_tok: 2 },
  ...{ moe_intermediate_size: 32, shared_expert_intermediate_size: 64 },
};

const RECIPES = {
  smolvlm: idefics3("idefics3", "Idefics3"),
  smolvlm2: idefics3("smolvlm", "SmolVLM"),
  // As in SmolVLM of 2B: the patches do not fill a tile, a head is 72 wide, and the marks of tiles are plain text.
  "smolvlm-2b": idefics3("idefics3", "Idefics3", {
    tile: 68,
    patch: 7,
    merge: 3,
    width: 144,
    inner: 112,
    hasMarks: false,
  }),
  qwen35: qwen35("qwen3_5", "Qwen3_5"),
  "qwen35-experts": qwen35("qwen3_5_moe", "Qwen3_5Moe", EXPERTS),
};

export const SEEING_KINDS = Object.keys(RECIPES);

/** A checkpoint's tensors by name, in BF16. */
export function seeingTensors(kind) {
  const tensors = RECIPES[kind].rows.map(([name, shape, size]) => {
    const spread = typeof size === "object" ? size : spreadOf(name, shape, size);
    return [name, seededTensor(name, shape, spread, { dtype: "BF16" })];
  });
  return Object.fromEntries(tensors);
}

/** A checkpoint's files by name, for a test to change. Its vocabulary is the tiny one, and then the tokens of images. */
export function seeingFiles(kind) {
  const { config, preprocessor, processor, template, tokens } = RECIPES[kind];
  const { size, json } = TOKENIZERS.tiny();
  const added = tokens.map((content, index) => ({ ...json.added_tokens[0], id: size + index, content }));
  return {
    "config.json": config,
    "preprocessor_config.json": { ...preprocessor, processor_class: processor.processor_class },
    "processor_config.json": processor,
    "tokenizer.json": { version: "1.0", ...json, added_tokens: [...json.added_tokens, ...added] },
    "tokenizer_config.json": { tokenizer_class: "PreTrainedTokenizerFast", eos_token: "<|im_end|>" },
    "chat_template.jinja": Buffer.from(template),
    "model.safetensors": encodeSafetensors(seeingTensors(kind)),
  };
}

const home = () =>
  join(defaultCacheDir(), "generated", generatorDigest(readFileSync(import.meta.filename, "utf8")));

/** The folder of a checkpoint. As a model, it is served as `tiny-KIND`. */
export function seeingCheckpoint(kind = "smolvlm") {
  const folder = join(home(), `tiny-${kind}`);
  return makeOnce(folder, async () => {
    await rm(`${folder}.draft`, { recursive: true, force: true });
    await rename(await writeFolder(`${folder}.draft`, seeingFiles(kind)), folder);
  });
}

/** Gives `{ path, projectorPath }`. `quant` is "F32", or "BF16", or "Q8_0" for the decoder beside a tower in BF16. */
export async function seeingModel(kind = "smolvlm", quant = "F32") {
  return prepareModel(`${await seeingCheckpoint(kind)}:${quant}`, { quantize, cacheDir: home() });
}

export const SMOLVLM = "hf:HuggingFaceTB/SmolVLM-256M-Instruct";

/** Trained weights, downloaded and imported by the product. Gives `{ path, projectorPath }`. */
export const realSeeingModel = (quant = "Q8_0") => prepareModel(`${SMOLVLM}:${quant}`, { quantize });
