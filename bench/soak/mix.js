// How often each kind of work comes. An item is a function of the seed and its place, so every server gets the same items.
import { Dice } from "../../test/support/dice.js";
import { KINDS } from "./kinds.js";

/** Parts in a thousand. */
export const MIXES = {
  everything: {
    short: 48,
    chat: 50,
    message: 30,
    conversation: 20,
    hybrid: 50,
    picture: 40,
    response: 40,
    embeddings: 25,
    rerank: 15,
    confidence: 15,
    queue: 60,
    badInQueue: 10,
    tokens: 50,
    prefix: 50,
    kept: 30,
    direct: 40,
    stream: 60,
    webhook: 60,
    schema: 50,
    tools: 30,
    logprobs: 30,
    scoring: 30,
    n: 25,
    beams: 20,
    adapter: 30,
    batch: 7,
    cancel: 20,
    hangUp: 10,
    timeout: 10,
    bad: 30,
    large: 10,
    tooLong: 5,
  },
  schemas: { schema: 700, tools: 300 },
  /**
   * PDFium's thread holds about 60 MiB, and ends when it is idle. Among other work it would come and go, and hide any
   * smaller growth. Here it stays.
   */
  files: { picture: 600, pdf: 400 },
  /** The kinds that differ inside a generating engine, and need nothing else. */
  generation: {
    short: 100,
    chat: 200,
    confidence: 30,
    tokens: 100,
    prefix: 200,
    schema: 100,
    tools: 50,
    logprobs: 40,
    scoring: 50,
    n: 30,
    beams: 30,
    adapter: 40,
    cancel: 30,
  },
  /** Kept prefixes, among jobs that take their cells and sequences. */
  conversations: { kept: 600, prefix: 100, tokens: 100, confidence: 40, n: 60, adapter: 60, cancel: 40 },
};

/** Short jobs come first, so that a pool which grows with each new shape has not met the large ones yet. */
const SHORT_SHARE = 0.025;
const MOST_SHORT_JOBS = 500;

export async function itemAt(index, { seed, mix, jobs }) {
  const itemSeed = seed * 1_000_000 + index;
  const dice = new Dice(itemSeed);
  const short = "short" in MIXES[mix] && index < Math.min(jobs * SHORT_SHARE, MOST_SHORT_JOBS);
  const kind = short ? "short" : dice.weighted(MIXES[mix]);
  return { kind, via: "job", endings: ["completed"], ...(await KINDS[kind](dice, itemSeed)) };
}

/** The load builds up over the first jobs. In all but the mix of schemas it sometimes thins out, so that the live batch drains. */
export function concurrencyAt(index, { seed, mix, concurrency }) {
  const dice = new Dice(seed + Math.floor(index / 50));
  const most = Math.min(concurrency, 1 + Math.floor(index / 4));
  return mix !== "schemas" && dice.int(0, 5) === 0 ? dice.int(1, most) : most;
}
