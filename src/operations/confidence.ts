// `confidence: true`. Once an answer has ended, each allowed value of each of its enums and booleans is put in place of
// the one that was written, and the engine scores it whole. The answer itself is never touched.
import {
  type EngineJob,
  MOST_PROBE_TOKENS,
  MOST_PROBES,
  type Probe,
  type Progress,
  type TokenId,
} from "../addon/wire.js";
import { type Constraint, constraintOf } from "../protocol/constraint.js";
import { badRequest, contextExceeded } from "../protocol/errors.js";
import { stringifyJson } from "../protocol/json.js";
import type { Confidence } from "../protocol/reply.js";
import { isRecord } from "../protocol/request-check.js";
import { type Decision, findDecisionsAside } from "../tools/decisions.js";
import type { WorkContext } from "./operation.js";
import type { SamplingBody } from "./sampling-checks.js";

/** A tokenizer joins the punctuation around a value with its quotes, so that is tokenized again with each value. */
const PUNCTUATION_BEFORE = /["{}[\]:,]{0,8}$/;
const PUNCTUATION_AFTER = /^["{}[\]:,]{0,8}/;
const PUNCTUATION_TOKENS = 32;

function longestListed(json: unknown): number {
  if (typeof json !== "object" || json === null) return 0;
  const listed = isRecord(json) ? [json.enum ?? [], [json.const ?? false]].flat() : [];
  const own = listed.map((value) => Buffer.byteLength(stringifyJson(value)));
  return [...own, ...Object.values(json).map(longestListed)].reduce((a, b) => Math.max(a, b), 0);
}

/** How far a probe may run past the answer. No value has more tokens than bytes. */
export function probeTokensFor(body: SamplingBody): number {
  const constraint = constraintOf(body);
  const schema = constraint?.kind === "choice" ? { enum: constraint.choices } : constraint;
  return PUNCTUATION_TOKENS + longestListed(schema);
}

interface Alternative extends Probe {
  pointer: string;
  key: string;
  logprob: number;
}

/** For one engine job. */
export class ConfidenceScorer {
  readonly #constraint: Constraint;
  /** Of each choice. */
  readonly #tokens: TokenId[][] = [];
  #alternatives: Alternative[] = [];
  #probed: Alternative[] = [];

  /** `end` is the token that the model would write after its answer. */
  constructor(
    body: SamplingBody,
    private readonly job: EngineJob,
    private readonly context: WorkContext,
    private readonly end: TokenId | null,
  ) {
    this.#constraint = constraintOf(body) as Constraint;
  }

  addProgress({ choice, tokens }: Progress): void {
    this.#tokens[choice] = [...(this.#tokens[choice] ?? []), ...tokens];
  }

  /** `answers` has each choice's text, without any thinking. */
  async probes(answers: string[]): Promise<Probe[]> {
    const decisions = await Promise.all(answers.map((answer) => this.#decisionsIn(answer)));
    this.#checkCount(
      decisions.flat().reduce((sum, { options }) => sum + options.length, 0),
      MOST_PROBES,
      "values",
    );
    const lists = decisions.flatMap((found, choice) =>
      found.map((each) => this.#alternativesOf(each, choice, answers[choice] as string)),
    );
    const alternatives = await Promise.all(lists);
    this.#alternatives = alternatives.flat();
    // A value that is the only one needs no score.
    this.#probed = alternatives.filter((list) => list.length > 1).flat();
    this.#probed.sort((a, b) => a.choice - b.choice || b.kept - a.kept);
    this.#checkCount(
      this.#probed.reduce((sum, { tokens }) => sum + tokens.length, 0),
      MOST_PROBE_TOKENS,
      "tokens",
    );
    const room = this.job.maxTokens + (this.job.probeTokens ?? 0);
    if (this.#probed.every(({ kept, tokens }) => kept + tokens.length <= room)) return this.#probed;
    throw contextExceeded(
      this.context.plan.context,
      "It has no room to score the answer's other values.",
      "confidence",
    );
  }

  addLogprobs(logprobs: Float32Array): void {
    for (const [index, probe] of this.#probed.entries()) probe.logprob = logprobs[index] as number;
  }

  /** A softmax over each decision's values. */
  of(choice: number): Confidence {
    const byPointer = new Map<string, Alternative[]>();
    for (const each of this.#alternatives.filter((alternative) => alternative.choice === choice))
      byPointer.set(each.pointer, [...(byPointer.get(each.pointer) ?? []), each]);
    const entries = [...byPointer].map(([pointer, alternatives]) => {
      const peak = Math.max(...alternatives.map(({ logprob }) => logprob));
      const total = alternatives.reduce((sum, { logprob }) => sum + Math.exp(logprob - peak), 0);
      // The string "1" and the number 1 share a key.
      const shares = new Map<string, number>();
      for (const { key, logprob } of alternatives)
        shares.set(key, (shares.get(key) ?? 0) + Math.exp(logprob - peak) / total);
      return [pointer, Object.fromEntries(shares)];
    });
    return Object.fromEntries(entries);
  }

  #checkCount(count: number, most: number, unit: string): void {
    if (count <= most) return;
    const message = `confidence would score ${count} ${unit}, over the limit of ${most}. Use fewer or smaller enums.`;
    throw badRequest("reply_too_large", message, "confidence");
  }

  async #decisionsIn(answer: string): Promise<Decision[]> {
    const constraint = this.#constraint;
    if (answer === "" || constraint.kind === "regex") return [];
    if (constraint.kind === "json") {
      const { schema, path } = constraint;
      return findDecisionsAside({
        schemaJson: stringifyJson(schema),
        path,
        answer,
        limits: this.context.limits,
      });
    }
    const options = [...new Set(constraint.choices)].map((text) => ({ text, key: text }));
    return [{ pointer: "", start: 0, end: answer.length, options }];
  }

  async #alternativesOf(
    { pointer, start, end, options }: Decision,
    choice: number,
    answer: string,
  ): Promise<Alternative[]> {
    const written = this.#tokens[choice] ?? [];
    const { kept, lead } = this.#rewind(written, answer, start);
    const after = PUNCTUATION_AFTER.exec(answer.slice(end))?.[0] ?? "";
    const spellings = await Promise.all(options.map(({ text }) => this.#spell(lead, text, after)));
    // Tokens that all the values share with the answer need not run again.
    let shared = 0;
    while (
      spellings.every((tokens) => shared + 1 < tokens.length && tokens[shared] === written[kept + shared])
    )
      shared++;
    return options.map(({ key }, index) => {
      const tokens = Int32Array.from(spellings[index]?.slice(shared) ?? []);
      return { choice, pointer, key, kept: kept + shared, tokens, logprob: 0 };
    });
  }

  /** How many tokens lie wholly before the punctuation that leads to `start`, and the text from there to `start`. */
  #rewind(tokens: TokenId[], answer: string, start: number): { kept: number; lead: string } {
    const pieces = tokens.map((token) => this.context.vocabulary.piece(token));
    const bytes = Buffer.concat(pieces);
    const before = answer.slice(0, start);
    const valueAt = bytes.lastIndexOf(answer) + Buffer.byteLength(before);
    const latest = valueAt - (PUNCTUATION_BEFORE.exec(before.slice(-8))?.[0].length ?? 0);
    let kept = tokens.length;
    let at = bytes.length;
    const isInsideCharacter = () => ((bytes[at] ?? 0) & 0xc0) === 0x80;
    while (kept > 0 && (at > latest || isInsideCharacter())) at -= pieces[--kept]?.length ?? 0;
    return { kept, lead: bytes.toString("utf8", at, valueAt) };
  }

  /**
   * The tokens up to the one that shows the value to be over, so that "no" does not take the probability of "none".
   * That is a string's closing quote, what follows a number, or the end of the turn.
   */
  async #spell(lead: string, value: string, after: string): Promise<TokenId[]> {
    const tokens = [...(await this.context.prompter.continuation(lead + value + after))];
    const isOpenEnded = this.#constraint.kind === "choice" || /\d$/.test(value);
    if (isOpenEnded && after === "") return this.end === null ? tokens : [...tokens, this.end];
    let bytesLeft = Buffer.byteLength(lead + value) + (isOpenEnded ? 1 : 0);
    let count = 0;
    while (count < tokens.length && bytesLeft > 0)
      bytesLeft -= this.context.vocabulary.piece(tokens[count++] as TokenId).length;
    return tokens.slice(0, count);
  }
}
