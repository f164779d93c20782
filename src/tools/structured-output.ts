// A request's JSON schemas and tools: checked at intake, and compiled for one model when it runs.
import type { Vocabulary } from "../engine/vocabulary.js";
import { badRequest } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import { type Effort, TooHeavy } from "../system/side-thread.js";
import { type CallFormat, learnCallFormat, type RenderChat } from "./call-format.js";
import { CallParser } from "./call-parser.js";
import {
  compileAside,
  compileReplyGrammar,
  type Fields,
  type GrammarRequest,
  mayCall,
  type ReplyGrammar,
  wantsJson,
} from "./reply-grammar.js";

export type { RenderChat };

export interface Structure {
  grammar: Uint8Array | null;
  newCallParser: (() => CallParser) | null;
}

/** Llama 3 often starts a call with this token, though its template does not. */
const BARE_CALL_LEAD = "<|python_tag|>";

/** Longer schemas are not tried on the event loop, since not all the work on their text counts as steps. */
const LIGHT_CHARACTERS = 32 * 2 ** 10;

function fieldsOf({ response_format, tools, tool_choice, parallel_tool_calls }: Fields): Fields {
  return { response_format, tools, tool_choice, parallel_tool_calls };
}

/** A batch's rows mostly share a schema. The last that passed is cached weakly, until the next garbage collection. */
let lastChecked: WeakRef<{ key: string }> | undefined;

/** Refuses, before a model is known, the schemas that cannot be enforced. */
export function checkStructuredOutput(body: Fields, limits: Limits, effort: Effort): void {
  if (!mayCall(body) && !wantsJson(body)) return;
  const request = { fields: fieldsOf(body), limits };
  const key = JSON.stringify(request);
  if (lastChecked?.deref()?.key === key) return;
  if (effort === "light" && key.length > LIGHT_CHARACTERS) throw new TooHeavy();
  compileReplyGrammar(request, effort);
  lastChecked = new WeakRef({ key });
}

/** For one model. */
export class StructuredOutput {
  #format: CallFormat | string | undefined;
  /** Cached as `lastChecked` is. Requests that come while it compiles share the work. */
  #latest: WeakRef<{ key: string; compiled: Promise<ReplyGrammar> }> | undefined;

  /** `render` is null if the model has no chat template. */
  constructor(
    private readonly render: RenderChat | null,
    private readonly vocabulary: Vocabulary,
    private readonly limits: Limits,
  ) {}

  async structureOf(body: Fields): Promise<Structure> {
    if (!mayCall(body)) {
      return { grammar: wantsJson(body) ? (await this.#compile(body)).grammar : null, newCallParser: null };
    }
    const format = this.#callFormat();
    const { symbols, ...markup } = format;
    const lead = format.bare
      ? this.vocabulary.specialTokens.find(({ text }) => text === BARE_CALL_LEAD)
      : undefined;
    const calls = { ...markup, controls: symbols.controls, lead: lead?.token ?? null };
    const { grammar, patterns } = await this.#compile(body, calls);
    return { grammar, newCallParser: () => new CallParser(format, patterns, format.bare || wantsJson(body)) };
  }

  async #compile(body: Fields, calls?: GrammarRequest["calls"]): Promise<ReplyGrammar> {
    const fields = fieldsOf(body);
    const key = JSON.stringify(fields);
    let entry = this.#latest?.deref();
    if (entry?.key !== key) {
      const heavy = key.length > LIGHT_CHARACTERS;
      entry = { key, compiled: compileAside({ fields, limits: this.limits, calls }, { heavy }) };
      this.#latest = new WeakRef(entry);
    }
    return entry.compiled;
  }

  #callFormat(): CallFormat {
    this.#format ??= this.render ? learnCallFormat(this.render, this.vocabulary) : "is missing";
    if (typeof this.#format !== "string") return this.#format;
    const message = `This model's chat template ${this.#format}. Leave out tools, or give a --chat-template with them.`;
    throw badRequest("tools_not_supported", message, "tools");
  }
}
