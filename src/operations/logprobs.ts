// The engine's scores in the three shapes that clients read: chat, legacy completions, and vLLM's for prompts.
import { isUtf8 } from "node:buffer";
import type { Scores, TokenId } from "../addon/wire.js";
import type { Vocabulary } from "../engine/vocabulary.js";
import type { ChatLogprobs, CompletionLogprobs, PromptLogprobs } from "../protocol/reply.js";

interface Scored {
  token: TokenId;
  logprob: number;
}

/** One position in a text: its token, and the likeliest tokens there, best first. */
export interface Position extends Scored {
  top: Scored[];
}

/** JSON has no infinity. This is the figure that OpenAI gives instead. */
const FLOOR = -9999;

function scored(token: TokenId | undefined, logprob = FLOOR): Scored {
  return { token: token as TokenId, logprob: Number.isFinite(logprob) ? logprob : FLOOR };
}

/** `tokens` starts with those that the runs score. They are read lazily, since a prompt may have thousands. */
export function* positionsOf(tokens: Int32Array, runs: Scores[], alternatives: number): Generator<Position> {
  let at = 0;
  for (const { logprobs, topTokens, topLogprobs } of runs) {
    const width = topTokens.length / logprobs.length;
    for (let row = 0; row < logprobs.length; row++) {
      const top: Scored[] = [];
      for (let entry = row * width; top.length < Math.min(width, alternatives); entry++) {
        top.push(scored(topTokens[entry], topLogprobs[entry]));
      }
      yield { ...scored(tokens[at++], logprobs[row]), top };
    }
  }
}

/** A token that is only part of a character is spelled as OpenAI does, so that no two such look alike. */
function labelOf(vocabulary: Vocabulary, token: TokenId): string {
  const piece = vocabulary.piece(token);
  if (isUtf8(piece)) return vocabulary.name(token);
  return `bytes:${Array.from(piece, (byte) => `\\x${byte.toString(16).padStart(2, "0")}`).join("")}`;
}

export function chatLogprobs(vocabulary: Vocabulary, positions: Iterable<Position>): ChatLogprobs["content"] {
  const entry = ({ token, logprob }: Scored) => ({
    token: labelOf(vocabulary, token),
    logprob,
    bytes: [...vocabulary.piece(token)],
  });
  return Array.from(positions, (position) => ({ ...entry(position), top_logprobs: position.top.map(entry) }));
}

export function promptLogprobs(vocabulary: Vocabulary, positions: Iterable<Position>): PromptLogprobs {
  const entry = ({ token, logprob }: Scored, rank: number | null) =>
    [token, { logprob, rank, decoded_token: labelOf(vocabulary, token) }] as const;
  const rows = Array.from(positions, (position) =>
    Object.fromEntries([entry(position, null), ...position.top.map((other, at) => entry(other, at + 1))]),
  );
  return [null, ...rows];
}

/** In Unicode characters, as Python counts them. */
function charactersIn(bytes: Uint8Array): number {
  return bytes.reduce((count, byte) => count + ((byte & 0xc0) === 0x80 ? 0 : 1), 0);
}

/** The legacy shape for one choice, added to as its tokens come. */
export class LegacyLogprobs {
  readonly all: CompletionLogprobs = { tokens: [], token_logprobs: [], top_logprobs: [], text_offset: [] };
  #offset = 0;
  #taken = 0;

  constructor(private readonly vocabulary: Vocabulary) {}

  /** `positions` start at the prompt's second token. */
  addPrompt(prompt: Int32Array, text: string, positions: Iterable<Position>): void {
    const { vocabulary } = this;
    const widthOf = (token: TokenId) =>
      charactersIn(
        vocabulary.isControl(token) ? Buffer.from(vocabulary.name(token)) : vocabulary.piece(token),
      );
    // The text lacks what the tokenizer put before it: a BOS, or a space.
    const characters = charactersIn(Buffer.from(text));
    this.#offset = prompt.reduce((left, token) => left - widthOf(token), characters);
    const first = prompt[0] as TokenId;
    this.#push(first, null, widthOf(first));
    for (const position of positions) this.#push(position.token, position, widthOf(position.token));
  }

  addAnswer(positions: Iterable<Position>): void {
    for (const position of positions) {
      this.#push(position.token, position, charactersIn(this.vocabulary.piece(position.token)));
    }
  }

  /** What has been added since the last call. */
  takeNew(): CompletionLogprobs {
    const from = this.#taken;
    const { tokens, token_logprobs, top_logprobs, text_offset } = this.all;
    this.#taken = tokens.length;
    return {
      tokens: tokens.slice(from),
      token_logprobs: token_logprobs.slice(from),
      top_logprobs: top_logprobs.slice(from),
      text_offset: text_offset.slice(from),
    };
  }

  #push(token: TokenId, position: Position | null, width: number): void {
    this.all.tokens.push(labelOf(this.vocabulary, token));
    this.all.token_logprobs.push(position?.logprob ?? null);
    this.all.top_logprobs.push(position && this.#byLabel([...position.top, position]));
    this.all.text_offset.push(Math.max(0, this.#offset));
    this.#offset += width;
  }

  /** Of two tokens that are spelled alike, the likelier stays: clients take the maximum to find the greedy one. */
  #byLabel(bestFirst: Scored[]): Record<string, number> {
    // "constructor" is a token too.
    const top: Record<string, number> = Object.create(null);
    for (const { token, logprob } of bestFirst) top[labelOf(this.vocabulary, token)] ??= logprob;
    return top;
  }
}
