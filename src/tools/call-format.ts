// Learns how a model writes tool calls, by probing: its chat template renders calls with known names and values,
// and the markup is whatever stands between them.
import type { TokenId } from "../addon/wire.js";
import { COMPACT, type Separators, SPACED } from "../grammar/json-grammar.js";
import { messageOf } from "../protocol/errors.js";
import { commonPrefixLength } from "../system/common-prefix.js";
import { ID_SYMBOL, isByte, leadingBytes, type Symbols, type SymbolTerms } from "./symbols.js";
import type { RenderChat } from "./thinking-format.js";

/** Each argument is `beforeKey`, its key, `beforeText` and a bare string or `beforeJson` and JSON, `afterValue`. */
export interface Tags {
  beforeKey: string;
  beforeText: string;
  beforeJson: string;
  afterValue: string;
}

/** A reply's calls are `opening`, calls with `between` between them, and `closing`. All markup is in symbols. */
export interface CallFormat {
  symbols: Symbols;
  opening: string;
  /** The start of `opening` that commits the model to a call. */
  trigger: string;
  /** Calls are bare JSON, so they can only be told from text at the start of a reply. */
  bare: boolean;
  /** A call is its name, this, and its arguments. */
  afterName: string;
  /** Null if the template takes one call at a time. */
  between: string | null;
  closing: string;
  /** Null if the arguments are one JSON object. */
  tags: Tags | null;
  separators: Separators;
  /** The template writes the ids of calls, and Mistral's take only nine letters and digits. */
  writesIds: boolean;
}

/** As much of a format as its grammar needs. */
export type CallMarkup = Omit<CallFormat, "symbols"> & {
  symbols: SymbolTerms;
  /** A control token that a bare call may start with. */
  lead: TokenId | null;
};

export const NAME_SYMBOL = /[\w.-]/;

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

/** Matches the JSON of `value`, with any whitespace. */
function anySpacing(value: object): string {
  const parts = JSON.stringify(value).match(/"\w+"|./g) ?? [];
  return parts.map((part) => part.replace(/[[\]{}]/, "\\$&")).join(String.raw`\s*`);
}

const JSON_CALL = new RegExp(`^(.*?)${NAME}(.*?)${anySpacing(ARGUMENTS)}(.*)$`, "s");
const TAGGED_CALL = new RegExp(
  `^(.*?)${NAME}(.*?)key_a(.*?)text_a(.*?)key_b(.*?)${anySpacing(ARGUMENTS.key_b)}\\4key_c\\3text_c(.*)$`,
  "s",
);

/** Templates differ in the empty <think> blocks that they put before text and before calls. */
const THOUGHTS = String.raw`(?:[ \n]|</?think>)*`;

const reversed = (symbols: string) => symbols.split("").reverse().join("");

function commonSuffix(a: string, b: string): string {
  return a.slice(a.length - commonPrefixLength(reversed(a), reversed(b)));
}

/** What the template writes for a turn of `count` calls, less what it writes around any turn. */
function writtenCalls(reply: (message: object) => string, symbols: Symbols, count: number): string {
  const plain = reply({ content: CONTENT });
  const lead = plain.slice(0, plain.indexOf(CONTENT)).replace(new RegExp(`${THOUGHTS}$`), "");
  const tool_calls = TOOLS.slice(0, count).map(({ type, function: { name } }, index) => ({
    id: IDS[index],
    type,
    function: { name, arguments: ARGUMENTS },
  }));
  const rendered = reply({ content: "", tool_calls });
  if (!plain.includes(CONTENT) || !rendered.startsWith(lead)) return "";
  const turn = rendered.slice(lead.length).replace(new RegExp(`^${THOUGHTS}`), "");
  const end = turn.split("").findIndex((symbol) => symbols.endsTurn(symbol));
  const calls = turn.slice(0, end >= 0 ? end : turn.length - commonSuffix(turn, plain).length);
  return IDS.reduce(
    (all, id) => all.replaceAll(id, ID_SYMBOL.repeat(id.length)),
    calls.replace(/[ \n]+$/, ""),
  );
}

type Parts = Pick<CallFormat, "opening" | "afterName" | "closing" | "tags">;

function partsOf(written: string): Parts | null {
  const json = JSON_CALL.exec(written);
  if (json)
    return {
      opening: json[1] as string,
      afterName: json[2] as string,
      closing: json[3] as string,
      tags: null,
    };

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
  return { opening, afterName: toKey.slice(0, toKey.length - beforeKey.length), closing, tags };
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

/** The format, or else what is wrong with the template. */
export function learnCallFormat(render: RenderChat, symbols: Symbols): CallFormat | string {
  const question = { role: "user", content: "Which one?" };
  const chat = (messages: object[], add_generation_prompt: boolean) =>
    symbols.encode(render({ messages: [question, ...messages], tools: TOOLS, add_generation_prompt }));
  const reply = (message: object) => chat([{ role: "assistant", ...message }], false);

  let one: string;
  let afterText: string;
  try {
    if (!chat([], true).includes(OTHER_NAME)) return NO_PLACE;
    one = writtenCalls(reply, symbols, 1);
    afterText = reply({ content: CONTENT }).split(CONTENT)[1] ?? "";
  } catch (error) {
    return `fails on tools (${messageOf(error)})`;
  }
  const parts = partsOf(one);
  const trigger = parts && triggerOf(parts.opening);
  const nameEnd = one.charAt(one.indexOf(NAME) + NAME.length);
  if (!parts || !trigger || one.split(NAME).length > 2 || (isByte(nameEnd) && NAME_SYMBOL.test(nameEnd))) {
    return "does not write calls as a name with JSON or tagged arguments";
  }
  if (afterText.includes(trigger.trigger)) return "starts a call in the way that it ends a text";

  let between: string | null = null;
  try {
    between = betweenCalls(one, writtenCalls(reply, symbols, 2), parts);
  } catch {
    // A template that takes one call at a time throws when it is given two.
  }
  const separators = one.includes('"inner":[') ? COMPACT : SPACED;
  return { symbols, ...parts, ...trigger, between, separators, writesIds: one.includes(ID_SYMBOL) };
}
