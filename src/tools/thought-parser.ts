// Takes the thinking off the front of a reply, as its symbols arrive.
import { overlap } from "./symbols.js";
import { type Thinking, trimEnd, trimStart } from "./thinking-format.js";

export class ThoughtParser {
  /** How many of the reply's symbols so far are thinking, with its marks. */
  length = 0;
  /** "opened" and "closed" skip the whitespace after a mark. */
  #state: "undecided" | "opened" | "thinking" | "closed" | "answering";
  #unread = "";
  #received = 0;

  constructor(private readonly format: Thinking) {
    this.#state = format.isOpen ? "opened" : "undecided";
  }

  /** What is new of each part. */
  read(symbols: string, finished: boolean): { thought: string; answer: string } {
    this.#unread += symbols;
    this.#received += symbols.length;
    if (this.#state === "undecided") this.#decide(finished);
    if (this.#state === "opened") this.#skipSpace("thinking");
    if (this.#state === "opened" || this.#state === "thinking") this.length = this.#received;
    const thought = this.#state === "thinking" ? this.#think(finished) : "";
    if (this.#state === "closed") this.#skipSpace("answering");
    return { thought, answer: this.#state === "answering" ? this.#take(this.#unread.length) : "" };
  }

  #decide(finished: boolean): void {
    const { open, answerLead } = this.format;
    const start = trimStart(this.#unread);
    const marks = [open, answerLead].filter(Boolean);
    const mark = marks.find((each) => start.startsWith(each));
    if (mark) {
      this.#unread = start.slice(mark.length);
      this.#state = mark === open ? "opened" : "closed";
    } else if (finished || !marks.some((each) => each.startsWith(start))) this.#state = "answering";
  }

  #skipSpace(next: "thinking" | "answering"): void {
    this.#unread = trimStart(this.#unread);
    if (this.#unread !== "") this.#state = next;
  }

  /** It holds back what may be the start of the closing mark, and the whitespace before that. */
  #think(finished: boolean): string {
    const { close } = this.format;
    const at = this.#unread.indexOf(close);
    const certain = this.#unread.length - (finished ? 0 : overlap(this.#unread, close));
    const thought = this.#take(trimEnd(this.#unread.slice(0, at < 0 ? certain : at)).length);
    if (at < 0) return thought;
    this.#take(at - thought.length + close.length);
    this.length -= this.#unread.length;
    this.#state = "closed";
    return thought;
  }

  #take(length: number): string {
    const taken = this.#unread.slice(0, length);
    this.#unread = this.#unread.slice(length);
    return taken;
  }
}
