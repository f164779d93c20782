// Harmony, gpt-oss's format. A reply is a run of messages, each with a header that names its channel. The answer is the
// message on the final channel, and a call is a message addressed to a function. The template shows only the barest
// headers, and the model writes others too, such as `<|channel|>final <|constrain|>json<|message|>`. So this one format
// is written out here, and not learnt.
import { COMPACT } from "../grammar/notation.js";
import {
  byte,
  call,
  choice,
  EMPTY,
  NEVER,
  optional,
  repeat,
  sequence,
  type Term,
  text,
} from "../grammar/term.js";
import type { CallFormat } from "./call-format.js";
import type { Symbols, SymbolTerms } from "./symbols.js";
import { scanFor } from "./text-scan.js";

const MARKS = {
  channel: "<|channel|>",
  final: "<|channel|>final",
  constrain: "<|constrain|>",
  message: "<|message|>",
  end: "<|end|>",
  nextHeader: "<|start|>assistant",
};

/** In symbols. */
export type HarmonyMarks = typeof MARKS;

/** In a header, a function's name follows this. */
export const RECIPIENT = "to=functions.";

/** Undefined for a template in another format. */
export function harmonyMarks(source: string, symbols: Symbols): HarmonyMarks | undefined {
  if (!source.includes(MARKS.final)) return undefined;
  return Object.fromEntries(
    Object.entries(MARKS).map(([name, mark]) => [name, symbols.encode(mark)]),
  ) as HarmonyMarks;
}

/** The name of the function that a header addresses, if any. */
export const calledIn = (header: string) => header.split(RECIPIENT)[1]?.match(/^[\w.-]+/)?.[0];

/** The parser of thinking reads a call's header, and passes it on as the name between `channel` and `message`. */
export function harmonyCallFormat(symbols: Symbols, { channel, message }: HarmonyMarks): CallFormat {
  const markup = { opening: channel, trigger: channel, afterName: message, between: null, closing: "" };
  // The template writes spaces, and the model mostly does not.
  const notation = { ...COMPACT, optionalSpace: true };
  return { symbols, ...markup, bare: false, style: "object", notation, writesIds: false };
}

/** A whole reply: thinking if the model likes, and then `answer` or one call. `tools` holds the arguments of each name. */
export function harmonyTerm(
  symbols: SymbolTerms,
  marks: HarmonyMarks,
  tools: Map<string, Term>,
  answer: Term,
): Term {
  const channel = (name: string) => symbols.term(marks.channel + name);
  const language = repeat(choice([byte(0x41, 0x5a), byte(0x61, 0x7a), text("_")]), 1, 16);
  const beforeLanguage = choice([sequence(optional(text(" ")), symbols.term(marks.constrain)), text(" ")]);
  const headerEnd = call(() =>
    sequence(optional(sequence(beforeLanguage, language)), symbols.term(marks.message)),
  );

  // The recipient comes before the channel in the template, and mostly after it in the model's own replies.
  const callChannel = call(() => choice([channel("commentary"), channel("analysis")]));
  const callsWith = (afterName: Term) =>
    sequence(
      text(` ${RECIPIENT}`),
      choice(Array.from(tools, ([name, args]) => sequence(text(name), afterName, headerEnd, args))),
    );
  const last = choice([
    sequence(symbols.term(marks.final), headerEnd, answer),
    sequence(callChannel, callsWith(EMPTY)),
    callsWith(callChannel),
  ]);

  const body = scanFor(symbols, marks.end, symbols.term(marks.nextHeader), NEVER);
  const aside = (name: string) => optional(sequence(channel(name), symbols.term(marks.message), body));
  return sequence(aside("analysis"), tools.size > 0 ? aside("commentary") : EMPTY, last);
}
