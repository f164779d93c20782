// Learns how a model writes tool calls, by probing: its chat template renders calls with known names and values,
// and the markup is whatever stands between them.
import { COMPACT, type Notation, SPACED } from "../grammar/notation.js";
import { messageOf } from "../protocol/errors.js";
import { commonPrefixLength } from "../system/common-prefix.js";
import { type CallFormat, NAME_SYMBOL, type Tags } from "./call-format.js";
import { ID_SYMBOL, isByte, leadingBytes, type Symbols } from "./symbols.js";
import type { RenderChat } from "./thinking-format.js";

export const NO_PLACE = "has no place for tools";

const NAME = "probe_one";
const OTHER_NAME = "probe_two";
const CONTENT = "PROBE_CONTENT";
const IDS = ["probeId01", "probeId02"];
const ARGUMENTS = { key_a: "text_a", key_b: { inner: ["text_b", 7] }, key_c: "text_c" };
const PROPERTIES = Object.entries(ARGUMENTS).map(([key, value]) => [
  key,
  { type: typeof value, description: "A value." },
]);
const PARAMETERS = { type: "object", properties: Object.fromEntries(PROPERTIES), required: [] };
const TOOLS = [NAME, OTHER_NAME].map((name) => ({
  type: "function",
  function: { name, description: "A probe.", parameters: PARAMETERS },
}));

/** JSON's, Python's, or a control token. */
const QUOTE = String.raw`["'\u0100-\ufffe]`;

/** Matches `value` written as JSON or something like it: with any whitespace, and any quotes or none. */
function anySpelling(value: object): string {
  const parts = JSON.stringify(value).match(/"\w+"|./g) ?? [];
  return parts
    .map((part) => part.replace(/[[\]{}]/, "\\$&").replaceAll('"', () => `${QUOTE}?`))
    .join(String.raw`\s*`);
}

const OBJECT_CALL = new RegExp(`^(.*?)${NAME}(.*?)${anySpelling(ARGUMENTS)}(.*)$`, "s");
const KEYWORD_CALL = new RegExp(
  `^(.*?)${NAME}(\\()key_a=["']text_a["'], key_b=${anySpelling(ARGUMENTS.key_b)}, key_c=["']text_c["'](\\).*)$`,
  "s",
);
const TAGGED_CALL = new RegExp(
  `^(.*?)${NAME}(.*?)key_a(.*?)text_a(.*?)key_b(.*?)${anySpelling(ARGUMENTS.key_b)}\\4key_c\\3text_c(.*)$`,
  "s",
);

/** Templates differ in the empty <think> blocks that they put before text and before calls. */
const THOUGHTS = String.raw`(?:[ \n]|</?think>)*`;

const reversed = (symbols: string) => symbols.split("").reverse().join("");

function commonSuffix(a: string, b: string): string {
  return a.slice(a.length - commonPrefixLength(reversed(a), reversed(b)));
}

/** What the template writes for a turn of `count` calls, less what it writes around any turn. */
function writtenCalls(
  reply: (message: object) => string,
  symbols: Symbols,
  count: number,
  args: object,
): string {
  const plain = reply({ content: CONTENT });
  const lead = plain.slice(0, plain.indexOf(CONTENT)).replace(new RegExp(`${THOUGHTS}$`), "");
  const tool_calls = TOOLS.slice(0, count).map(({ type, function: { name } }, index) => ({
    id: IDS[index],
    type,
    function: { name, arguments: args },
  }));
  const rendered = reply({ content: "", tool_calls });
  if (!plain.includes(CONTENT) || !rendered.startsWith(lead)) return "";
  const turn = rendered.slice(lead.length).replace(new RegExp(`^${THOUGHTS}`), "");
  const end = symbols.endOfTurn(turn);
  const calls = turn.slice(0, end >= 0 ? end : turn.length - commonSuffix(turn, plain).length);
  return IDS.reduce(
    (all, id) => all.replaceAll(id, ID_SYMBOL.repeat(id.length)),
    calls.replace(/[ \n]+$/, ""),
  );
}

type Parts = Pick<CallFormat, "opening" | "afterName" | "closing" | "style">;

/** The text of one call with these arguments. */
type WriteCall = (args: object) => string;

/** What the template wraps a string in, when that holds a character of its tags. */
function verbatimMarks(write: WriteCall, beforeText: string, afterValue: string): Tags["verbatim"] {
  const [before = "", after = ""] = write({ key_a: "text<a" }).split("text<a");
  const open = before.slice(before.lastIndexOf(`key_a${beforeText}`) + `key_a${beforeText}`.length);
  const close = after.slice(0, Math.max(0, after.indexOf(afterValue)));
  return open && close ? { open, close } : null;
}

function partsOf(write: WriteCall): Parts | null {
  const written = write(ARGUMENTS);
  for (const [style, pattern] of [
    ["object", OBJECT_CALL],
    ["keywords", KEYWORD_CALL],
  ] as const) {
    const [, opening, afterName = "", closing = ""] = pattern.exec(written) ?? [];
    if (opening !== undefined) return { opening, afterName, closing, style };
  }

  const [, opening = "", toKey = "", beforeText = "", gap = "", beforeJson = "", end = ""] =
    TAGGED_CALL.exec(written) ?? [];
  const beforeKey = commonSuffix(toKey, gap);
  const afterValue = gap.slice(0, gap.length - beforeKey.length);
  const tags = { beforeKey, beforeText, beforeJson, afterValue };
  const closing = end.slice(afterValue.length);
  // Quotes around a string would mean a language with escapes, not bare text.
  const readable =
    Object.values(tags).every(Boolean) && end.startsWith(afterValue) && !/^["']/.test(afterValue);
  if (!readable || closing.startsWith(beforeKey) || beforeKey.startsWith(closing)) return null;
  const style = { ...tags, verbatim: verbatimMarks(write, beforeText, afterValue) };
  return { opening, afterName: toKey.slice(0, toKey.length - beforeKey.length), closing, style };
}

/** Null if it is none that a grammar can be made for. */
function notationOf(write: WriteCall, symbols: Symbols): Notation | null {
  const written = write(ARGUMENTS);
  const quote = written.charAt(written.indexOf("text_b") - 1);
  const quotesKeys = written.includes(`${quote}inner${quote}`);
  if (isByte(quote) ? !quotesKeys || !`"'`.includes(quote) : quotesKeys) return null;
  const isPython = quote === "'" || /True|None/.test(write({ key_a: true, key_b: null }));
  const { key_a, key_c } = ARGUMENTS;
  return {
    ...(/inner.?:\[/s.test(written) ? COMPACT : SPACED),
    python: isPython,
    sortsKeys: write({ key_c, key_a }) === write({ key_a, key_c }),
    ...(!isByte(quote) && { quoteToken: symbols.tokenOf(quote) }),
  };
}

function triggerOf(opening: string): Pick<CallFormat, "trigger" | "bare"> | null {
  const bytes = leadingBytes(opening);
  if (bytes === "")
    return opening && opening[0] !== ID_SYMBOL ? { trigger: opening.charAt(0), bare: false } : null;
  // A response_format's JSON has no spaces, so it never starts like such a call.
  if (/^\[?\{/.test(bytes)) return bytes.includes(" ") ? { trigger: bytes, bare: true } : null;
  const tag = /^(<[^>]{4,}>?|\[[A-Z_]{4,}\])/.exec(bytes);
  return tag && { trigger: tag[0], bare: false };
}

function betweenCalls(one: string, two: string, { opening, closing }: Parts): string | null {
  const call = one.slice(opening.length, one.length - closing.length);
  const before = opening + call;
  const after = call.replace(NAME, OTHER_NAME) + closing;
  return (two.startsWith(before) && two.endsWith(after) && two.slice(before.length, -after.length)) || null;
}

function probe(render: RenderChat, symbols: Symbols): CallFormat | string {
  const question = { role: "user", content: "Which one?" };
  const chat = (messages: object[], add_generation_prompt: boolean) =>
    symbols.encode(render({ messages: [question, ...messages], tools: TOOLS, add_generation_prompt }));
  const reply = (message: object) => chat([{ role: "assistant", ...message }], false);
  const write: WriteCall = (args) => writtenCalls(reply, symbols, 1, args);
  if (!chat([], true).includes(OTHER_NAME)) return NO_PLACE;

  const one = write(ARGUMENTS);
  const parts = partsOf(write);
  const trigger = parts && triggerOf(parts.opening);
  const notation = parts && notationOf(write, symbols);
  const nameEnd = one.charAt(one.indexOf(NAME) + NAME.length);
  const isNameClear = one.split(NAME).length === 2 && !NAME_SYMBOL.test(nameEnd);
  if (!trigger || !notation || !isNameClear)
    return "does not write calls as a name with JSON, Python's or tagged arguments";
  if (reply({ content: CONTENT }).split(CONTENT)[1]?.includes(trigger.trigger))
    return "starts a call in the way that it ends a text";

  let between: string | null = null;
  try {
    between = betweenCalls(one, writtenCalls(reply, symbols, 2, ARGUMENTS), parts);
  } catch {
    // A template that takes one call at a time throws when it is given two.
  }
  return { symbols, ...parts, ...trigger, between, notation, writesIds: one.includes(ID_SYMBOL) };
}

/** The format, or else what is wrong with the template. */
export function learnCallFormat(render: RenderChat, symbols: Symbols): CallFormat | string {
  try {
    return probe(render, symbols);
  } catch (error) {
    return `fails on tools (${messageOf(error)})`;
  }
}
