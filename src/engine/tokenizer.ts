// Text to tokens through the engine, in calls of a bounded size.
import { type Channel, typedArray } from "./channel.js";
import { stretches } from "./text-cuts.js";
import type { ModelFacts, TokenId } from "./wire.js";

export interface TokenizeOptions {
  /** Whether text may spell control tokens. */
  parseSpecial?: boolean;
  /** Stop once there are more tokens than this, so that an oversized prompt costs little. */
  limit?: number;
}

/** `continues` marks the later stretches of one text, which get no SentencePiece space of their own. */
type Piece = TokenId | { text: Uint8Array; continues: boolean };

export const CALL_BYTES = 32 * 2 ** 10;

function* calls(parts: readonly (string | TokenId)[], facts: ModelFacts): Generator<Piece[]> {
  let pieces: Piece[] = [];
  let bytes = 0;
  for (const part of parts) {
    let continues = false;
    for (const stretch of typeof part === "string" ? stretches(part, facts.addsSpacePrefix) : [part]) {
      // Buffer.from turns a lone surrogate into U+FFFD.
      const piece = typeof stretch === "string" ? { text: Buffer.from(stretch), continues } : stretch;
      continues = true;
      pieces.push(piece);
      bytes += 32 + (typeof piece === "number" ? 0 : piece.text.length);
      if (bytes < CALL_BYTES) continue;
      yield pieces;
      pieces = [];
      bytes = 0;
    }
  }
  if (pieces.length > 0) yield pieces;
}

export async function tokenize(
  channel: Channel,
  facts: ModelFacts,
  parts: readonly (string | TokenId)[],
  { parseSpecial = false, limit = Number.POSITIVE_INFINITY }: TokenizeOptions,
): Promise<Int32Array> {
  const runs: Uint8Array[] = [];
  let count = 0;
  for (const pieces of calls(parts, facts)) {
    const run = await channel.call<Uint8Array>("tokenize", { pieces, parseSpecial });
    runs.push(run);
    count += run.length / Int32Array.BYTES_PER_ELEMENT;
    if (count > limit) break;
  }
  return typedArray(Int32Array, Buffer.concat(runs));
}
