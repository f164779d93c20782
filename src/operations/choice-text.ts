// One choice's text, let out as far as the engine calls it final.
import { StringDecoder } from "node:string_decoder";
import type { Progress } from "../addon/wire.js";
import type { Vocabulary } from "../engine/vocabulary.js";

export class ChoiceText {
  readonly #decoder = new StringDecoder();
  #held: Buffer = Buffer.alloc(0);
  #releasedBytes = 0;

  constructor(private readonly vocabulary: Vocabulary) {}

  /** The text that is new. What is still held at the end is a stop string or half a character, and is dropped. */
  read({ tokens, settledBytes, finish }: Progress): string {
    const bytes = Buffer.concat([this.#held, ...Array.from(tokens, (token) => this.vocabulary.piece(token))]);
    const count = Math.max(0, settledBytes - this.#releasedBytes);
    this.#releasedBytes += count;
    this.#held = bytes.subarray(count);
    const text = this.#decoder.write(bytes.subarray(0, count));
    return finish ? text + this.#decoder.end() : text;
  }
}

/** SentencePiece starts a fresh text with a space that is no part of it. Gives a filter for the text's runs. */
export function withoutSpacePrefix(): (run: string) => string {
  let started = false;
  return (run) => {
    if (started || run === "") return run;
    started = true;
    return run.replace(/^ /, "");
  };
}
