// Tiny decoders that embed or rerank, laid out as published ones are, with Qwen's real tokenizer.
import { sentenceFiles } from "./encoders.js";
import { checkpointFiles } from "./models-checkpoints.js";

const QWEN3 = {
  ...{ model_type: "qwen3", architectures: ["Qwen3ForCausalLM"], hidden_size: 32, intermediate_size: 64 },
  ...{ num_hidden_layers: 2, num_attention_heads: 2, num_key_value_heads: 1, head_dim: 32 },
  ...{ max_position_embeddings: 160, rms_norm_eps: 1e-6, rope_theta: 1e6, tie_word_embeddings: true },
};
const CLASSIFIER = {
  architectures: ["Qwen3ForSequenceClassification"],
  id2label: { 0: "LABEL_0" },
  pad_token_id: 151_643,
};
/** In Qwen's vocabulary. */
const [YES, NO, END_OF_TEXT] = [9693, 2152, 151_643];

const content = (role) => `messages | selectattr("role", "eq", "${role}") | map(attribute="content") | first`;
/** Its query is trimmed and its document is followed by text, so that tokens reach across both. */
export const PAIR_TEMPLATE = [
  "<|im_start|>user",
  `Task: {{ ${content("system")} | default("Find the answer") }}`,
  `Question: {{ ${content("query")} | trim }}`,
  `Passage: {{ ${content("document")} }}`,
  "Does it help?<|im_end|>{% if add_generation_prompt %}<|im_start|>assistant{% endif %}",
].join("\n");

const withScore = (rows) => [
  ...rows.filter(([name]) => name !== "lm_head.weight"),
  ["score.weight", [1, 32], 3],
];
const bare = (rows) => rows.map(([name, ...rest]) => [name.replace(/^model\./, ""), ...rest]);

const qwen = (config = {}, editRows = undefined) =>
  checkpointFiles("qwen3", { config: { ...QWEN3, ...config }, tokenizer: "qwen2", editRows });

const withTemplate = (files) => ({ ...files, "chat_template.jinja": Buffer.from(PAIR_TEMPLATE) });

/** As Qwen3-Embedding's tokenizer does, it ends a text or a pair with <|endoftext|>. */
function endingInputs(files) {
  const [end, sequence] = [
    { SpecialToken: { id: "<|endoftext|>", type_id: 0 } },
    (id) => ({ Sequence: { id, type_id: 0 } }),
  ];
  const framing = {
    ...{
      type: "TemplateProcessing",
      single: [sequence("A"), end],
      pair: [sequence("A"), end, sequence("B"), end],
    },
    special_tokens: {
      "<|endoftext|>": { id: "<|endoftext|>", ids: [END_OF_TEXT], tokens: ["<|endoftext|>"] },
    },
  };
  const byteLevel = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: false };
  const post_processor = { type: "Sequence", processors: [byteLevel, framing] };
  return { ...files, "tokenizer.json": { ...files["tokenizer.json"], post_processor } };
}

const withoutTemplate = (files) => ({
  ...files,
  "tokenizer_config.json": { ...files["tokenizer_config.json"], chat_template: undefined },
});

/** What sentence-transformers 6 saves for a CrossEncoder on a causal model. */
export function logitScoreFiles(tokens, settings = {}, transformer = {}) {
  const module = (idx, path, type) => ({
    idx,
    name: String(idx),
    path,
    type: `sentence_transformers.${type}`,
  });
  const forward = { method: "forward", method_output_name: "logits" };
  return {
    "modules.json": [
      module(0, "", "base.modules.transformer.Transformer"),
      module(1, "1_LogitScore", "cross_encoder.modules.logit_score.LogitScore"),
    ],
    "1_LogitScore/config.json": tokens,
    "config_sentence_transformers.json": { model_type: "CrossEncoder", ...settings },
    "sentence_bert_config.json": {
      ...{ transformer_task: "text-generation", module_output_name: "causal_logits", ...transformer },
      modality_config: { text: forward, message: { ...forward, format: "flat" } },
    },
  };
}

/** Each gives a checkpoint's files. A folder must have the key as its name. */
export const DECODER_RERANKERS = {
  "Qwen3-Reranker-tiny": () => qwen(),
  "Qwen3-Reranker-tiny-seq-cls": () => qwen(CLASSIFIER, withScore),
  "yes-less-no": async () => ({
    ...withTemplate(await qwen({ tie_word_embeddings: false })),
    ...logitScoreFiles(
      { true_token_id: YES, false_token_id: NO },
      {
        activation_fn: "torch.nn.modules.linear.Identity",
        prompts: { query: "Find a fact" },
        default_prompt_name: "query",
      },
    ),
  }),
  "yes-alone": async () => ({
    ...withTemplate(
      await qwen({ model_type: "qwen2", num_attention_heads: 1, architectures: ["Qwen2ForCausalLM"] }),
    ),
    ...logitScoreFiles(
      { true_token_id: YES, false_token_id: null },
      {},
      { processing_kwargs: { chat_template: { add_generation_prompt: true } } },
    ),
  }),
  "classifier-with-template": async () => withTemplate(await qwen(CLASSIFIER, withScore)),
  "classifier-of-pairs": async () =>
    withoutTemplate(
      endingInputs(
        await qwen(
          { ...CLASSIFIER, model_type: "llama", architectures: ["LlamaForSequenceClassification"] },
          withScore,
        ),
      ),
    ),
};

export const qwenEmbedderFiles = async () => ({
  ...endingInputs(await qwen({}, bare)),
  ...sentenceFiles("last", 32, ["Normalize"]),
  "config_sentence_transformers.json": {
    prompts: { query: "Instruct: Find a fact\nQuery:", document: "" },
    default_prompt_name: null,
  },
});
