// Splits the symbols of an answer into content and tool calls, as they arrive. It is a recursive-descent parser written
// as generators, which yield to wait for more tokens. The grammar has enforced the format, so there are no errors.
import { randomInt } from "node:crypto";
import { bytesOf } from "../grammar/term.js";
import type { ToolCallDelta } from "../protocol/reply.js";
import type { ToolCall } from "../protocol/request-schema.js";
import { type CallFormat, NAME_SYMBOL, type Tags } from "./call-format.js";
import type { JsonPatterns } from "./listed-arguments.js";
import { SymbolDecoder } from "./settled-text.js";
import { ID_SYMBOL, overlap } from "./symbols.js";
import { ValueReader, wordInJson } from "./value-reader.js";

type Step<T = void> = Generator<void, T>;

const ID_LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
const randomId = (length: number) =>
  Array.from({ length }, () => ID_LETTERS[randomInt(ID_LETTERS.length)]).join("");

function trailingSpaceAt(symbols: string, end: number): number {
  let start = end;
  while (start > 0 && " \n".includes(symbols.charAt(start - 1))) start--;
  return start;
}

export class CallParser {
  readonly calls: ToolCall[] = [];
  readonly #steps = this.#reply();
  readonly #decoder = new SymbolDecoder();
  #unread = "";
  #finished = false;
  #delta: { content: string; toolCalls: ToolCallDelta[] } = { content: "", toolCalls: [] };

  /** `tools` are those on offer. With `onlyAtStart`, a reply is either calls or content, and never both. */
  constructor(
    private readonly format: CallFormat,
    private readonly tools: Map<string, JsonPatterns>,
    private readonly onlyAtStart: boolean,
  ) {}

  read(symbols: string, finished: boolean): { content: string; toolCalls: ToolCallDelta[] } {
    this.#unread += symbols;
    this.#finished = finished;
    this.#delta = { content: "", toolCalls: [] };
    this.#steps.next();
    return this.#delta;
  }

  *#reply(): Step {
    const { opening, afterName, between, style } = this.format;
    yield* this.#content();
    // The markup before the next call. It is null after the first, in a format that takes one call at a time.
    let lead: string | null = opening;
    while (lead !== null && (yield* this.#skip([lead])) === 0) {
      lead = between;
      let name = "";
      while (NAME_SYMBOL.test(yield* this.#peek())) name += this.#take(1);
      const patterns = this.tools.get(name);
      if (!patterns) return;
      this.#beginCall(name);
      yield* this.#skip([afterName]);
      if (style === "object") yield* this.#value();
      else yield* style === "keywords" ? this.#keywords(patterns) : this.#taggedArguments(style, patterns);
    }
  }

  /** Returns at the trigger. Whitespace before a call belongs to the format. */
  *#content(): Step {
    const { trigger } = this.format;
    const emit = (length: number) => {
      this.#delta.content += this.#decoder.write(this.#take(length));
    };
    if (this.onlyAtStart) {
      while (!this.#finished && this.#unread.length < trigger.length && trigger.startsWith(this.#unread))
        yield;
      if (this.#unread.startsWith(trigger)) return;
      for (; ; yield) emit(this.#unread.length);
    }
    for (; !this.#unread.includes(trigger); yield) {
      const certain = this.#unread.length - overlap(this.#unread, trigger);
      emit(this.#finished ? this.#unread.length : trailingSpaceAt(this.#unread, certain));
    }
    emit(trailingSpaceAt(this.#unread, this.#unread.indexOf(trigger)));
    this.#take(this.#unread.indexOf(trigger));
  }

  /** Passes on one value, as JSON. */
  *#value(): Step {
    const { symbols, notation } = this.format;
    const reader = new ValueReader(symbols.ofControl(notation.quoteToken ?? -1));
    for (; ; yield) {
      const { json, length } = reader.read(this.#unread);
      this.#take(length);
      this.#addArguments(this.#decoder.write(json));
      if (reader.isDone) return;
    }
  }

  *#keywords(patterns: JsonPatterns): Step {
    const keys = [...patterns.keys()];
    const heads = keys.map((key) => `${bytesOf(key)}=`);
    this.#addArguments("{");
    for (let comma = ""; ; comma = ",") {
      const key = keys[yield* this.#skip(heads)];
      if (key === undefined) break;
      this.#addArguments(`${comma}${JSON.stringify(key)}:`);
      yield* this.#value();
      yield* this.#skip([this.format.notation.comma]);
    }
    this.#addArguments("}");
  }

  *#taggedArguments(tags: Tags, patterns: JsonPatterns): Step {
    const keys = [...patterns.keys()];
    const heads = keys.flatMap((key) => [tags.beforeText, tags.beforeJson].map((end) => bytesOf(key) + end));
    this.#addArguments("{");
    for (let comma = ""; (yield* this.#skip([tags.beforeKey])) === 0; comma = ",") {
      const key = keys[(yield* this.#skip(heads)) >> 1];
      if (key === undefined) break;
      this.#addArguments(`${comma}${JSON.stringify(key)}:`);
      yield* this.#taggedValue(tags, patterns.get(key));
      yield* this.#skip([tags.afterValue]);
    }
    this.#addArguments("}");
  }

  *#taggedValue({ afterValue: end, verbatim }: Tags, jsonPattern: RegExp | null | undefined): Step {
    if (verbatim && (yield* this.#skip([verbatim.open])) === 0) {
      yield* this.#bareString(verbatim.close);
      return void (yield* this.#skip([verbatim.close]));
    }
    const first = yield* this.#peek();
    if ("{[".includes(first) && jsonPattern?.test(first)) return yield* this.#value();
    // Only a short text can still turn out to be a number, a boolean or null.
    while (jsonPattern && !this.#unread.includes(end) && /^[\w.+-]*$/.test(this.#before(end))) yield;
    if (this.#unread.includes(end) && jsonPattern?.test(this.#before(end))) {
      return this.#addArguments(wordInJson(this.#take(this.#before(end).length)));
    }
    yield* this.#bareString(end);
  }

  *#bareString(end: string): Step {
    for (this.#addArguments('"'); ; yield) {
      const ended = this.#unread.includes(end);
      const quoted = JSON.stringify(this.#decoder.write(this.#take(this.#before(end).length)));
      this.#addArguments(quoted.slice(1, ended ? undefined : -1));
      if (ended) return;
    }
  }

  /** What is certain to come before `marker`. */
  #before(marker: string): string {
    const at = this.#unread.indexOf(marker);
    return this.#unread.slice(0, at >= 0 ? at : this.#unread.length - overlap(this.#unread, marker));
  }

  /** Moves past whichever of `markups` comes next, and gives its index. Gives -1 once none can. */
  *#skip(markups: string[]): Step<number> {
    const agrees = (markup: string) =>
      markup.split("").every((symbol, at) => symbol === ID_SYMBOL || symbol === (this.#unread[at] ?? symbol));
    for (; markups.some(agrees); yield) {
      const index = markups.findIndex((markup) => markup.length <= this.#unread.length && agrees(markup));
      if (index < 0) continue;
      this.#take((markups[index] as string).length);
      return index;
    }
    return -1;
  }

  *#peek(): Step<string> {
    while (this.#unread === "") yield;
    return this.#unread.charAt(0);
  }

  #take(length: number): string {
    const taken = this.#unread.slice(0, length);
    this.#unread = this.#unread.slice(length);
    return taken;
  }

  #beginCall(name: string): void {
    // A broken character at the end of the content must not run into the arguments.
    this.#delta.content += this.#decoder.write("", true);
    const id = this.format.writesIds ? randomId(9) : `call_${randomId(24)}`;
    const index = this.calls.push({ id, type: "function", function: { name, arguments: "" } }) - 1;
    this.#delta.toolCalls.push({ index, id, type: "function", function: { name, arguments: "" } });
  }

  #addArguments(text: string): void {
    if (text === "") return;
    const index = this.calls.length - 1;
    (this.calls[index] as ToolCall).function.arguments += text;
    const last = this.#delta.toolCalls.at(-1);
    if (last?.index === index) last.function.arguments += text;
    else this.#delta.toolCalls.push({ index, function: { arguments: text } });
  }
}
