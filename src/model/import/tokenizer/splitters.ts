// llama.cpp's name for each way of splitting text before byte-level BPE.
import type { Stage } from "./stages.js";

const CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const LEAD = String.raw`[^\r\n\p{L}\p{N}]?`;
const SPACES = String.raw`\s*[\r\n]+|\s+(?!\S)|\s+`;
const UPPER = String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`;
const LOWER = String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`;
const [DIGIT, THREE_DIGITS] = [String.raw`\p{N}`, String.raw`\p{N}{1,3}`];

const words = (digits: string) =>
  String.raw`${CONTRACTION}|${LEAD}\p{L}+|${digits}| ?[^\s\p{L}\p{N}]+[\r\n]*|${SPACES}`;
const WORDS_WITH_MARKS = String.raw`${CONTRACTION}|${LEAD}[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|${SPACES}`;
/** A capital after a small letter starts a word. */
const casedWords = (ending: string, digits: string) =>
  String.raw`${LEAD}${UPPER}*${LOWER}+${ending}|${LEAD}${UPPER}+${LOWER}*${ending}|${digits}| ?[^\s\p{L}\p{N}]+[\r\n/]*|${SPACES}`;

/**
 * By its stages. The name also decides `ignore_merges`, by which a word that is a token is taken whole, so a splitter
 * that llama.cpp has both ways has two names: without that, and with it.
 */
const SPLITTERS = new Map([
  ["GPT-2", ["gpt-2"]],
  ["digits, GPT-2", ["smollm"]],
  [words(DIGIT), ["qwen2"]],
  [WORDS_WITH_MARKS, ["qwen35"]],
  [words(THREE_DIGITS), ["dbrx", "llama-bpe"]],
  [`${THREE_DIGITS}, ${words(`${DIGIT}+`)}`, ["minicpm5"]],
  [casedWords("", DIGIT), ["tekken"]],
  [casedWords(`${CONTRACTION}?`, THREE_DIGITS), ["gpt-4o", "granite-embed-multi-97m"]],
]);

/** tiktoken has shorter spellings of two parts, which match the same text. */
const respelled = (pattern: string) =>
  pattern
    .replace("'(?i:[sdmt]|ll|ve|re)", CONTRACTION)
    .replace(String.raw`|\s*[\r\n]|`, String.raw`|\s*[\r\n]+|`);

function splitting(stage: Stage): string[] {
  if (stage.type === "Digits" && stage.individual_digits) return ["digits"];
  if (stage.type === "ByteLevel" && !stage.add_prefix_space)
    return stage.use_regex === false ? [] : ["GPT-2"];
  return [stage.pattern?.Regex === undefined ? String(stage.type) : respelled(stage.pattern.Regex)];
}

/** Undefined if llama.cpp has no such splitter. */
export function splitterName(stages: Stage[], ignoresMerges: boolean): string | undefined {
  return SPLITTERS.get(stages.flatMap(splitting).join(", "))?.at(ignoresMerges ? -1 : 0);
}
