// Splits the symbols of an answer into content and tool calls, as they arrive. It is a recursive-descent parser written
// as generators, which yield to wait for more tokens. The grammar has enforced the format, so there are no errors.
import { randomInt } from "node:crypto";
import { bytesOf } from "../grammar/term.js";
import type { ToolCallDelta } from "../protocol/reply.js";
import type { ToolCall } from "../protocol/request-schema.js";
import { type CallFormat, NAME_SYMBOL, type Tags } from "./call-format.js";
import { SymbolDecoder } from "./settled-text.js";
import { ID_SYMBOL, overlap, textOf } from "./symbols.js";
import type { JsonPatterns } from "./tagged-arguments.js";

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
    const { opening, afterName, between, tags } = this.format;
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
      yield* tags ? this.#taggedArguments(tags, patterns) : this.#json();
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

  /** Passes on one object or array. */
  *#json(): Step {
    let depth = 0;
    let inString = false;
    let escaped = false;
    for (; ; yield) {
      for (let at = 0; at < this.#unread.length; at++) {
        const symbol = this.#unread.charAt(at);
        if (escaped) escaped = false;
        else if (symbol === '"') inString = !inString;
        else if (inString) escaped = symbol === "\\";
        else if ("{[".includes(symbol)) depth++;
        else if ("}]".includes(symbol) && --depth === 0)
          return this.#addArguments(this.#decoder.write(this.#take(at + 1)));
      }
      this.#addArguments(this.#decoder.write(this.#take(this.#unread.length)));
    }
  }

  *#taggedArguments(tags: Tags, patterns: JsonPatterns): Step {
    const keys = [...patterns.keys()];
    const heads = keys.flatMap((key) => [tags.beforeText, tags.beforeJson].map((end) => bytesOf(key) + end));
    this.#addArguments("{");
    for (let comma = ""; (yield* this.#skip([tags.beforeKey])) === 0; comma = ",") {
      const key = keys[(yield* this.#skip(heads)) >> 1];
      if (key === undefined) break;
      this.#addArguments(`${comma}${JSON.stringify(key)}:`);
      yield* this.#taggedValue(tags.afterValue, patterns.get(key));
      yield* this.#skip([tags.afterValue]);
    }
    this.#addArguments("}");
  }

  *#taggedValue(end: string, jsonPattern: RegExp | null | undefined): Step {
    const first = yield* this.#peek();
    if ("{[".includes(first) && jsonPattern?.test(first)) return yield* this.#json();
    // Only a short text can still turn out to be a number, a boolean or null.
    while (jsonPattern && !this.#unread.includes(end) && /^[\w.+-]*$/.test(this.#before(end))) yield;
    if (this.#unread.includes(end) && jsonPattern?.test(this.#before(end))) {
      return this.#addArguments(textOf(this.#take(this.#before(end).length)));
    }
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
