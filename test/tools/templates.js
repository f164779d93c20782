// Real models' chat templates, from llama.cpp's source, and their control tokens.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { llamaSource } from "../../dist/addon/llama-source.js";
import { Vocabulary } from "../../dist/engine/vocabulary.js";

const CHATML = ["<|im_end|>", "<|im_start|>"];
const LLAMA = ["<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>", "<|python_tag|>"];
const MISTRAL = ["</s>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"];
const LFM = [...CHATML, "<|tool_call_start|>", "<|tool_call_end|>"];
export const GEMMA = [
  "<|tool_response>",
  "<|tool_call>",
  "<tool_call|>",
  '<|"|>',
  "<|channel>",
  "<channel|>",
  "<|turn>",
  "<turn|>",
];
export const HARMONY = [
  "<|return|>",
  "<|channel|>",
  "<|message|>",
  "<|end|>",
  "<|start|>",
  "<|constrain|>",
  "<|call|>",
];
const GLM = ["<|user|>", "<|assistant|>", "<|system|>", "<|observation|>"];

/** The control tokens of each template, with the one that ends a turn first. */
export const TEMPLATES = {
  "Qwen-Qwen2.5-7B-Instruct": CHATML,
  "Qwen-Qwen3-0.6B": CHATML,
  "Qwen3-Coder": CHATML,
  "Qwen3.5-4B": CHATML,
  "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": [...CHATML, "<tool_call>", "</tool_call>"],
  "meta-llama-Llama-3.1-8B-Instruct": LLAMA,
  "meta-llama-Llama-3.2-3B-Instruct": LLAMA,
  "meetkai-functionary-medium-v3.1": ["<|eom_id|>", ...LLAMA],
  "mistralai-Mistral-Nemo-Instruct-2407": MISTRAL,
  "Mistral-Small-3.2-24B-Instruct-2506": MISTRAL,
  "unsloth-mistral-Devstral-Small-2507": MISTRAL,
  "ibm-granite-granite-4.0": ["<|end_of_text|>", "<|start_of_role|>", "<|end_of_role|>"],
  "GLM-4.6": GLM,
  "GLM-4.7-Flash": GLM,
  "MiniMax-M2": ["[e~[", "]~b]"],
  "deepseek-ai-DeepSeek-V3.2": ["<｜end▁of▁sentence｜>", "<｜User｜>", "<｜Assistant｜>"],
  "NVIDIA-Nemotron-Nano-v2": ["<SPECIAL_12>", "<SPECIAL_10>", "<SPECIAL_11>"],
  "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": CHATML,
  "google-gemma-4-31B-it": GEMMA,
  "LFM2.5-8B-A1B": LFM,
  "LFM2.5-Instruct": LFM,
  "openbmb-MiniCPM5-1B": CHATML,
};

export async function templateSource(name) {
  return readFileSync(join(await llamaSource(), "models", "templates", `${name}.jinja`), "utf8");
}

/** A text's tokens in `byteVocabulary(controls)`. */
export function byteTokens(text, controls) {
  const pattern = new RegExp(`(${controls.map((control) => control.replace(/[[\]|]/g, "\\$&")).join("|")})`);
  return text
    .split(pattern)
    .flatMap((run) => (controls.includes(run) ? 256 + controls.indexOf(run) : [...Buffer.from(run)]));
}

/** Tokens 0 to 255 are the bytes, and `controls` follow. */
export function byteVocabulary(controls) {
  const spellings = [...Array(256).keys()]
    .map((byte) => Buffer.of(byte))
    .concat(controls.map((text) => Buffer.from(text)));
  const offsets = [0];
  for (const { length } of spellings) offsets.push(offsets.at(-1) + length);
  const [text, control, end] = [0, 2, 3];
  return new Vocabulary({
    bytes: Buffer.concat(spellings),
    offsets: new Uint8Array(Uint32Array.from(offsets).buffer),
    kinds: Uint8Array.from(spellings, (_, token) => (token < 256 ? text : token === 256 ? end : control)),
    special: controls.map((_, index) => ({ token: 256 + index })),
  });
}
