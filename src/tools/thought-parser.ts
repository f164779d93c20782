// Takes the thinking off the front of a reply, as its symbols arrive.

import { calledIn, type HarmonyMarks, RECIPIENT } from "./harmony.js";
import { overlap } from "./symbols.js";
import { type Thinking, trimEnd, trimStart } from "./thinking-format.js";

export class ThoughtParser {
  /** How many of the reply's symbols so far are thinking, with its marks. */
  length = 0;
  /** "opened" and "closed" skip the whitespace after a mark. Only Harmony has a "header". */
  #state: "undecided" | "header" | "opened" | "thinking" | "closed" | "answering";
  #unread = "";
  #received = 0;
  /** What parts the next message of thinking from the one before it. */
  #separator = "";

  /** `mayCall` says whether the request has tools. In Harmony, a header can then begin a call. */
  constructor(
    private readonly format: Thinking,
    private readonly mayCall: boolean,
  ) {
    this.#state = format.isOpen ? "opened" : "undecided";
  }

  /** What is new of each part. */
  read(symbols: string, finished: boolean): { thought: string; answer: string } {
    const { harmony } = this.format;
    this.#unread += symbols;
    this.#received += symbols.length;
    if (this.#state === "undecided") this.#decide(finished);
    let thought = this.#readThought(finished);
    while (harmony && this.#state === "header" && this.#readHeader(harmony))
      thought += this.#readThought(finished);
    if (this.#state === "closed") this.#skipSpace("answering");
    return { thought, answer: this.#state === "answering" ? this.#take(this.#unread.length) : "" };
  }

  #decide(finished: boolean): void {
    const { open, answerLead, harmony } = this.format;
    const start = trimStart(this.#unread);
    const headerStarts = harmony && (this.mayCall ? [harmony.channel, RECIPIENT] : [harmony.channel]);
    const marks = headerStarts ?? [open, answerLead].filter(Boolean);
    const mark = marks.find((each) => start.startsWith(each));
    if (mark && harmony) this.#state = "header";
    else if (mark) {
      this.#unread = start.slice(mark.length);
      this.#state = mark === open ? "opened" : "closed";
    } else if (finished || !marks.some((each) => each.startsWith(start))) this.#state = "answering";
  }

  /** False until the header has come whole. A message that is neither final nor a call is thinking. */
  #readHeader({ channel, message, final }: HarmonyMarks): boolean {
    const at = this.#unread.indexOf(message);
    const header = at < 0 ? "" : this.#take(at + message.length);
    if (this.length > 0) this.length = this.#received - (at < 0 ? 0 : this.#unread.length);
    if (at < 0) return false;
    const name = this.mayCall && calledIn(header);
    if (name) this.#unread = channel + name + message + this.#unread;
    this.#state = name || header.includes(final) ? "closed" : "opened";
    return true;
  }

  #readThought(finished: boolean): string {
    let separator = "";
    if (this.#state === "opened" && this.#skipSpace("thinking")) separator = this.#separator;
    if (this.#state === "opened" || this.#state === "thinking") this.length = this.#received;
    return this.#state === "thinking" ? separator + this.#think(finished) : "";
  }

  /** False if nothing but whitespace has come. */
  #skipSpace(next: "thinking" | "answering"): boolean {
    this.#unread = trimStart(this.#unread);
    if (this.#unread !== "") this.#state = next;
    return this.#unread !== "";
  }

  /** It holds back what may be the start of the closing mark, and the whitespace before that. */
  #think(finished: boolean): string {
    const { harmony } = this.format;
    const close = harmony?.end ?? this.format.close;
    const at = this.#unread.indexOf(close);
    const certain = this.#unread.length - (finished ? 0 : overlap(this.#unread, close));
    const thought = this.#take(trimEnd(this.#unread.slice(0, at < 0 ? certain : at)).length);
    if (at < 0) return thought;
    this.#take(at - thought.length + close.length);
    this.length -= this.#unread.length;
    this.#state = harmony ? "header" : "closed";
    this.#separator = "\n\n";
    return thought;
  }

  #take(length: number): string {
    const taken = this.#unread.slice(0, length);
    this.#unread = this.#unread.slice(length);
    return taken;
  }
}
