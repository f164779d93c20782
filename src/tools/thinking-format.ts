// Learns how a reasoning model sets its thinking apart from its answer, from its own chat template.
import type { Symbols } from "./symbols.js";

export type RenderChat = (variables: object) => string;

/** All in symbols, and without the whitespace around them. */
export interface ThinkingFormat {
  open: string;
  close: string;
  /** What comes before an answer that has no thinking. Only gpt-oss and its kind have anything there. */
  answerLead: string;
  harmony?: HarmonyMarks;
}

const HARMONY_MARKS = {
  channel: "<|channel|>",
  final: "<|channel|>final",
  constrain: "<|constrain|>",
  message: "<|message|>",
  end: "<|end|>",
  nextHeader: "<|start|>assistant",
};

/**
 * gpt-oss's format. A reply is a run of messages, each with a header that names its channel, and the answer is the one
 * on the final channel. Its template shows only the barest headers, and the model writes others too, such as
 * `<|channel|>final <|constrain|>json<|message|>`.
 */
export type HarmonyMarks = typeof HARMONY_MARKS;

/** The format, and whether the prompt has opened the thinking already. */
export type Thinking = ThinkingFormat & { isOpen: boolean };

const QUESTION = { role: "user", content: "PROBE_QUESTION" };
const THOUGHT = "PROBE_THOUGHT";
const CONTENT = "PROBE_CONTENT";

/** Some templates never write thinking, and only cut it out of earlier answers. Their source names its closing mark. */
const NAMED_MARKS: [close: RegExp, open: (close: string) => string][] = [
  [/<\/(\w+:)?think>/, (close) => close.replace("/", "")],
  [/\[\/THINK\]/, () => "[THINK]"],
  [/<\|END_THINKING\|>/, () => "<|START_THINKING|>"],
  [/<channel\|>/, () => "<|channel>thought"],
];

/** A tag, or a control token with any word after it, at the end of some symbols. */
const LAST_MARK = /(<[^<>]+>|\[[^[\]]+\]|[\u0100-\uffff]\w*)$/;

/** JavaScript's own `trim` would take the bytes 0x85 and 0xa0 out of characters. */
export const trimStart = (symbols: string) => symbols.replace(/^[ \t\r\n]+/, "");
export function trimEnd(symbols: string): string {
  let end = symbols.length;
  while (end > 0 && " \t\r\n".includes(symbols.charAt(end - 1))) end--;
  return symbols.slice(0, end);
}
const trim = (symbols: string) => trimStart(trimEnd(symbols));

/** What the template writes after the user's question. Empty if it refuses the chat. */
function afterQuestion(render: RenderChat, symbols: Symbols, answer?: object): string {
  const messages = answer ? [QUESTION, { role: "assistant", content: CONTENT, ...answer }] : [QUESTION];
  try {
    const text = render({ messages, add_generation_prompt: !answer, enable_thinking: true, thinking: true });
    return symbols.encode(text.slice(text.lastIndexOf(QUESTION.content) + QUESTION.content.length));
  } catch {
    return "";
  }
}

function probe(render: RenderChat, symbols: Symbols): ThinkingFormat | null {
  const fields = { reasoning_content: THOUGHT, reasoning: THOUGHT, thinking: THOUGHT };
  const [before = "", rest = ""] = afterQuestion(render, symbols, fields).split(THOUGHT);
  if (!rest.includes(CONTENT)) return null;
  const close = trim(rest.slice(0, rest.indexOf(CONTENT)));
  const prompt = afterQuestion(render, symbols);
  // The model writes what the prompt leaves out. If that is nothing, the prompt itself ends in the opening mark.
  const written = before.startsWith(prompt) ? trim(before.slice(prompt.length)) : "";
  // Apriel's prompt goes on with some words of the thinking.
  const begun = prompt.startsWith(before) && !prompt.includes(close) ? trim(prompt.slice(before.length)) : "";
  const open = written || begun || LAST_MARK.exec(trimEnd(before))?.[0];
  const plain = afterQuestion(render, symbols, {}).split(CONTENT)[0] ?? "";
  const lead = plain.startsWith(prompt) ? trim(plain.slice(prompt.length)) : "";
  return open && close
    ? { open, close, answerLead: lead !== "" && close.endsWith(lead) && lead !== close ? lead : "" }
    : null;
}

function harmonyMarks(source: string, symbols: Symbols): HarmonyMarks | undefined {
  if (!source.includes(HARMONY_MARKS.final)) return undefined;
  const marks = Object.entries(HARMONY_MARKS).map(([name, text]) => [name, symbols.encode(text)]);
  return Object.fromEntries(marks);
}

/** Null for a model that does not think. */
export function learnThinkingFormat(
  render: RenderChat,
  source: string,
  symbols: Symbols,
): ThinkingFormat | null {
  const probed = probe(render, symbols);
  if (probed) return { ...probed, harmony: harmonyMarks(source, symbols) };
  for (const [pattern, openOf] of NAMED_MARKS) {
    const close = pattern.exec(source)?.[0];
    if (close) return { open: symbols.encode(openOf(close)), close: symbols.encode(close), answerLead: "" };
  }
  return null;
}
