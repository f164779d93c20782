// `confidence: true`. Once an answer has ended, each allowed value of each of its enums and booleans is put in place of
// the one that was written, and the engine scores it whole, without what the grammar forces after it. The answer itself
// is never touched.
import {
  type EngineJob,
  MOST_PROBE_TOKENS,
  MOST_PROBES,
  type Probe,
  type Progress,
  type TokenId,
} from "../addon/wire.js";
import { type Constraint, type ConstraintFields, constraintOf } from "../protocol/constraint.js";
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
export function probeTokensFor(body: ConstraintFields): number {
  const constraint = constraintOf(body);
  const schema = constraint?.kind === "choice" ? { enum: constraint.choices } : constraint;
  return PUNCTUATION_TOKENS + longestListed(schema);
}

interface Alternative extends Probe {
  key: string;
  logprob: number;
}

/** One enum or boolean of one choice. */
interface Field {
  choice: number;
  pointer: string;
  alternatives: Alternative[];
}

const totalWeight = (values: { weight: number }[]) => values.reduce((sum, { weight }) => sum + weight, 0);

/**
 * Each value's share of the probability. The tokens of "neutral" are also the start of "neutral or mixed", so the
 * shorter value keeps only what the longer ones leave.
 */
function sharesOf(alternatives: Alternative[]): Record<string, number> {
  const peak = Math.max(...alternatives.map(({ logprob }) => logprob));
  const values = alternatives.map(({ key, tokens, logprob }) => ({
    key,
    path: `${tokens.join()},`,
    weight: Math.exp(logprob - peak),
  }));
  for (const value of values.toSorted((a, b) => b.path.length - a.path.length)) {
    const longer = values.filter(({ path }) => path !== value.path && path.startsWith(value.path));
    value.weight = Math.max(0, value.weight - totalWeight(longer));
  }
  const total = totalWeight(values);
  // The string "1" and the number 1 share a key.
  const shares = new Map<string, number>();
  for (const { key, weight } of values) shares.set(key, (shares.get(key) ?? 0) + weight / total);
  return Object.fromEntries(shares);
}

/** For one engine job. */
export class ConfidenceScorer {
  readonly #constraint: Constraint;
  /** Of each choice. */
  readonly #tokens: TokenId[][] = [];
  #fields: Field[] = [];
  #probed: Alternative[] = [];

  constructor(
    body: SamplingBody,
    private readonly job: EngineJob,
    private readonly context: WorkContext,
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
    const fields = decisions.flatMap((found, choice) =>
      found.map((each) => this.#fieldOf(each, choice, answers[choice] as string)),
    );
    this.#fields = await Promise.all(fields);
    // A value that is the only one needs no score.
    this.#probed = this.#fields.flatMap(({ alternatives }) => (alternatives.length > 1 ? alternatives : []));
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

  of(choice: number): Confidence {
    const own = this.#fields.filter((field) => field.choice === choice);
    return Object.fromEntries(own.map(({ pointer, alternatives }) => [pointer, sharesOf(alternatives)]));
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

  async #fieldOf({ pointer, start, end, options }: Decision, choice: number, answer: string): Promise<Field> {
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
    const alternatives = options.map(({ key }, index) => {
      const tokens = Int32Array.from(spellings[index]?.slice(shared) ?? []);
      return { choice, key, kept: kept + shared, tokens, logprob: 0 };
    });
    return { choice, pointer, alternatives };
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
   * The tokens up to the value's last character. What closes it, a quote or the end of the turn, is left out: the grammar
   * forces that, and how much the model would have liked to write something else says nothing of the value.
   */
  async #spell(lead: string, value: string, after: string): Promise<TokenId[]> {
    const tokens = [...(await this.context.prompter.continuation(lead + value + after))];
    // An empty string has only its closing quote to tell it from the others.
    const isQuoted = this.#constraint.kind === "json" && value.endsWith('"') && value !== '""';
    let bytesLeft = Buffer.byteLength(lead + value) - (isQuoted ? 1 : 0);
    let count = 0;
    while (count < tokens.length && bytesLeft > 0)
      bytesLeft -= this.context.vocabulary.piece(tokens[count++] as TokenId).length;
    return tokens.slice(0, count);
  }
}
