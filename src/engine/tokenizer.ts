// Text to tokens through the engine, in calls of a bounded size.
import { type Channel, typedArray } from "../addon/channel.js";
import type { ModelFacts, TokenId } from "../addon/wire.js";
import type { TextRules } from "../model/gguf/text-rules.js";
import { Gate } from "../system/gate.js";
import { stretches } from "./text-cuts.js";

export interface TokenizeOptions {
  /** Whether to add the BOS and EOS that the model expects. One that the parts already have is not doubled. */
  addSpecial?: boolean;
  /** The text goes on from other text, so it gets no SentencePiece space. */
  continues?: boolean;
  /** Stop once there are more tokens than this, so that an oversized prompt costs little. */
  limit?: number;
}

/** `continues` marks text that gets no SentencePiece space of its own, such as a later stretch. */
type Piece = TokenId | { text: Uint8Array; continues: boolean };

export const CALL_BYTES = 32 * 2 ** 10;
/** Of all the calls that are in the engine at once. */
export const TOKENIZING_BYTES = 2 * 2 ** 20;

/** Maps the texts of one request a few at a time, so that those of other requests get their turns in between. */
export function tokenizeEach<Text, Tokens>(
  texts: Text[],
  tokensOf: (text: Text, index: number) => Promise<Tokens>,
): Promise<Tokens[]> {
  const gate = new Gate(TOKENIZING_BYTES);
  const inTurn = (text: Text, index: number) => gate.pass(CALL_BYTES, () => tokensOf(text, index));
  return Promise.all(texts.map(inTurn)) as Promise<Tokens[]>;
}

function* piecesOf(
  parts: readonly (string | TokenId)[],
  { bos, eos, addsBos, addsEos, addsSpacePrefix }: ModelFacts,
  rules: TextRules,
  { addSpecial = false, continues: goesOn = false }: TokenizeOptions,
): Generator<Piece> {
  if (addSpecial && addsBos && bos !== null && parts[0] !== bos) yield bos;
  for (const [index, part] of parts.entries()) {
    if (typeof part === "number") {
      yield part;
      continue;
    }
    const followsText = index === 0 ? goesOn : typeof parts[index - 1] === "string";
    let continues = followsText || rules.skipsSpace(part, index === 0);
    for (const stretch of stretches(part, addsSpacePrefix)) {
      // Buffer.from turns a lone surrogate into U+FFFD.
      yield { text: Buffer.from(rules.normalized(stretch)), continues };
      continues = true;
    }
  }
  if (addSpecial && addsEos && eos !== null && parts.at(-1) !== eos) yield eos;
}

function* calls(all: Iterable<Piece>): Generator<Piece[]> {
  let pieces: Piece[] = [];
  let bytes = 0;
  for (const piece of all) {
    pieces.push(piece);
    bytes += 32 + (typeof piece === "number" ? 0 : piece.text.length);
    if (bytes < CALL_BYTES) continue;
    yield pieces;
    pieces = [];
    bytes = 0;
  }
  if (pieces.length > 0) yield pieces;
}

export async function tokenize(
  channel: Channel,
  facts: ModelFacts,
  rules: TextRules,
  parts: readonly (string | TokenId)[],
  options: TokenizeOptions,
): Promise<Int32Array> {
  const { limit = Number.POSITIVE_INFINITY } = options;
  const runs: Uint8Array[] = [];
  let count = 0;
  for (const pieces of calls(piecesOf(parts, facts, rules, options))) {
    const run = await channel.call<Uint8Array>("tokenize", { pieces });
    runs.push(run);
    count += run.length / Int32Array.BYTES_PER_ELEMENT;
    if (count > limit) break;
  }
  return typedArray(Int32Array, Buffer.concat(runs));
}
