// Learns how a reasoning model sets its thinking apart from its answer, from its own chat template.
import { type HarmonyMarks, harmonyMarks } from "./harmony.js";
import type { Symbols } from "./symbols.js";

export type RenderChat = (variables: object) => string;

/** All in symbols. */
interface Marks {
  /** These three are without the whitespace around them. */
  open: string;
  close: string;
  /** What comes before an answer that has no thinking. Only gpt-oss and its kind have anything there. */
  answerLead: string;
  /** Written for the model, to make it skip its thinking. A prompt that has opened the thinking needs only the end. */
  emptyThought: { start: string; end: string };
}

export interface ThinkingFormat extends Marks {
  /** The control token after an answer, where words of markup follow it, as in Kimi K3. Otherwise empty. */
  answerEnd: string;
  /** `enable_thinking: false` works, and yet the prompt does not end in an empty thought. */
  switchLeavesNoMark: boolean;
  harmony?: HarmonyMarks;
}

/** The format, and whether the prompt has opened the thinking already. */
export type Thinking = ThinkingFormat & { isOpen: boolean };

const QUESTION = { role: "user", content: "PROBE_QUESTION" };
const THOUGHT = "PROBE_THOUGHT";
const CONTENT = "PROBE_CONTENT";

/**
 * Some templates never write a message's thinking. Most of those name its closing mark, to cut it out of earlier
 * answers. MiMo's and MiniMax-M1's name only their models.
 */
const KNOWN_MARKS: [sign: RegExp, start: string, end: string][] = [
  [/<\/(\w+:)?think>/, "<$1think>\n", "\n</$1think>\n\n"],
  [/\[\/THINK\]/, "[THINK]", "[/THINK]"],
  [/<\|END_THINKING\|>/, "<|START_THINKING|>", "<|END_THINKING|>"],
  [/<channel\|>/, "<|channel>thought\n", "<channel|>"],
  [/<\|inner_suffix\|>/, "<|inner_prefix|>", "<|inner_suffix|>"],
  [/You are MiMo|MiniMax-M1/, "<think>\n", "\n</think>\n\n"],
];

/** At the end of some symbols: a tag, "think" between two control tokens, or one with any word after it. */
const LAST_MARK = /(<[^<>]+>|\[[^[\]]+\]|[\u0100-\uffff]think[\u0100-\uffff]|[\u0100-\uffff]\w*)$/;

/** JavaScript's own `trim` would take the bytes 0x85 and 0xa0 out of characters. */
export const trimStart = (symbols: string) => symbols.replace(/^[ \t\r\n]+/, "");
export function trimEnd(symbols: string): string {
  let end = symbols.length;
  while (end > 0 && " \t\r\n".includes(symbols.charAt(end - 1))) end--;
  return symbols.slice(0, end);
}
const trim = (symbols: string) => trimStart(trimEnd(symbols));

/** The question with this answer, or as a prompt. Empty if the template refuses the chat. */
function rendered(render: RenderChat, answer: object | null, enable_thinking = true): string {
  const messages = answer ? [QUESTION, { role: "assistant", content: CONTENT, ...answer }] : [QUESTION];
  try {
    return render({ messages, add_generation_prompt: !answer, enable_thinking });
  } catch {
    return "";
  }
}

function probedMarks(afterQuestion: (answer: object | null) => string): Marks | null {
  const fields = { reasoning_content: THOUGHT, reasoning: THOUGHT, thinking: THOUGHT };
  const [before = "", rest = ""] = afterQuestion(fields).split(THOUGHT);
  if (!rest.includes(CONTENT)) return null;
  const end = rest.slice(0, rest.indexOf(CONTENT));
  const close = trim(end);
  const prompt = afterQuestion(null);
  const beyondPrompt = (symbols: string) => (symbols.startsWith(prompt) ? symbols.slice(prompt.length) : "");
  // The model writes what the prompt leaves out. If that is nothing, the prompt itself ends in the opening mark.
  const start = beyondPrompt(before);
  // Apriel's prompt goes on with some words of the thinking.
  const begun = prompt.startsWith(before) && !prompt.includes(close) ? trim(prompt.slice(before.length)) : "";
  const open = trim(start) || begun || LAST_MARK.exec(trimEnd(before))?.[0];
  if (!open || !close) return null;
  const plainStart = beyondPrompt(afterQuestion({}).split(CONTENT)[0] ?? "");
  const lead = trim(plainStart);
  return lead !== "" && lead !== close && close.endsWith(lead)
    ? { open, close, answerLead: lead, emptyThought: { start: plainStart, end: "" } }
    : { open, close, answerLead: "", emptyThought: { start: trim(start) ? start : open, end } };
}

function knownMarks(source: string, symbols: Symbols): Marks | null {
  for (const [sign, ...marks] of KNOWN_MARKS) {
    const found = sign.exec(source)?.[0];
    if (!found) continue;
    const [start = "", end = ""] = marks.map((mark) => symbols.encode(found.replace(sign, mark)));
    return { open: trim(start), close: trim(end), answerLead: "", emptyThought: { start, end } };
  }
  return null;
}

/** Null for a model that does not think. */
export function learnThinkingFormat(
  render: RenderChat,
  source: string,
  symbols: Symbols,
): ThinkingFormat | null {
  const after = (word: string, text: string) =>
    symbols.encode(text.slice(text.lastIndexOf(word) + word.length));
  const marks =
    probedMarks((answer) => after(QUESTION.content, rendered(render, answer))) ?? knownMarks(source, symbols);
  if (!marks) return null;
  const afterAnswer = after(CONTENT, rendered(render, {}));
  const beforeTurnEnds = afterAnswer.slice(0, Math.max(0, symbols.endOfTurn(afterAnswer)));
  const switchedOff = rendered(render, null, false);
  return {
    ...marks,
    answerEnd: /^[\u0100-\uffff](?=\w)/.exec(beforeTurnEnds)?.[0] ?? "",
    switchLeavesNoMark:
      switchedOff !== rendered(render, null) && !trimEnd(symbols.encode(switchedOff)).endsWith(marks.close),
    harmony: harmonyMarks(source, symbols),
  };
}
