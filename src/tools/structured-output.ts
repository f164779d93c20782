// What shapes a reply: a request's schemas and tools, and the model's marks for thinking and calls. Schemas are checked
// at intake, and compiled for one chat template when the request runs.
import type { TokenId } from "../addon/wire.js";
import type { Vocabulary } from "../engine/vocabulary.js";
import { constraintOf } from "../protocol/constraint.js";
import { badRequest } from "../protocol/errors.js";
import { stringifyJson } from "../protocol/json.js";
import type { Limits } from "../protocol/limits.js";
import { templateVariablesOf } from "../protocol/request.js";
import type { ChatBody } from "../protocol/request-schema.js";
import { type Effort, TooHeavy } from "../system/side-thread.js";
import type { CallFormat } from "./call-format.js";
import { CallParser } from "./call-parser.js";
import { learnCallFormat, NO_PLACE } from "./call-probes.js";
import { harmonyCallFormat } from "./harmony.js";
import {
  compileAside,
  compileReplyGrammar,
  type Fields,
  type Markup,
  mayCall,
  type ReplyGrammar,
} from "./reply-grammar.js";
import { ReplyParser } from "./reply-parser.js";
import { SettledText } from "./settled-text.js";
import { Symbols } from "./symbols.js";
import {
  learnThinkingFormat,
  type RenderChat,
  type Thinking,
  type ThinkingFormat,
  trimEnd,
} from "./thinking-format.js";
import { ThoughtParser } from "./thought-parser.js";

export interface Structure {
  grammar: Uint8Array | null;
  /** Whether the reply may start with thinking. */
  thinks: boolean;
  newParser(): ReplyParser;
}

type Body = Fields &
  Pick<
    ChatBody,
    "skip_special_tokens" | "continue_final_message" | "reasoning_effort" | "chat_template_kwargs"
  >;

/** Llama 3 often starts a call with this token, though its template does not. */
const BARE_CALL_LEAD = "<|python_tag|>";

/** Longer schemas are not tried on the event loop, since not all the work on their text counts as steps. */
const LIGHT_CHARACTERS = 32 * 2 ** 10;

/** Of a prompt: enough to hold a mark, and the whitespace after it. */
const TAIL_TOKENS = 64;

function fieldsOf(body: Fields): Fields {
  const { response_format, structured_outputs, guided_choice, guided_regex, guided_json } = body;
  const { tools, tool_choice, parallel_tool_calls } = body;
  return {
    response_format,
    structured_outputs,
    guided_choice,
    guided_regex,
    guided_json,
    tools,
    tool_choice,
    parallel_tool_calls,
  };
}

/** A batch's rows mostly share a schema. The last that passed is cached weakly, until the next garbage collection. */
let lastChecked: WeakRef<{ key: string }> | undefined;

/** Refuses, before a model is known, the schemas that cannot be enforced. */
export function checkStructuredOutput(body: Fields, limits: Limits, effort: Effort): void {
  if (!mayCall(body) && !constraintOf(body)) return;
  const request = { fields: fieldsOf(body), limits };
  const key = stringifyJson(request);
  if (lastChecked?.deref()?.key === key) return;
  if (effort === "light" && key.length > LIGHT_CHARACTERS) throw new TooHeavy();
  compileReplyGrammar(request, effort);
  lastChecked = new WeakRef({ key });
}

/** For one chat template of one model, or with null for its plain text. */
export class StructuredOutput {
  readonly #symbols: Symbols;
  readonly #calls: CallFormat | string;
  readonly #thinking: ThinkingFormat | null;
  /** Cached as `lastChecked` is. Requests that come while it compiles share the work. */
  #latest: WeakRef<{ key: string; compiled: Promise<ReplyGrammar> }> | undefined;

  constructor(
    template: { source: string; render: RenderChat } | null,
    private readonly vocabulary: Vocabulary,
    private readonly limits: Limits,
  ) {
    const symbols = new Symbols(vocabulary);
    const render: RenderChat = (variables) => template?.render(variables) ?? "";
    this.#symbols = symbols;
    this.#thinking = template && learnThinkingFormat(render, template.source, symbols);
    const harmony = this.#thinking?.harmony;
    if (harmony) this.#calls = harmonyCallFormat(symbols, harmony);
    else this.#calls = template ? learnCallFormat(render, symbols) : "is missing";
  }

  get canThink(): boolean {
    return this.#thinking !== null;
  }

  /** Whether a reply that is made to skip its thinking can still call a tool. Harmony's is on its final channel by then. */
  get callsFollowThinking(): boolean {
    return !this.#thinking?.harmony;
  }

  get hasPlaceForTools(): boolean {
    return this.#calls !== NO_PLACE;
  }

  /** `prompt` is that of a chat. Its end tells whether the reply starts with thinking. */
  async structureOf(body: Body, prompt?: Int32Array): Promise<Structure> {
    const thinking = prompt && this.#thinkingAfter(prompt, body);
    const format = mayCall(body) ? this.#callFormat() : undefined;
    const constrained = constraintOf(body) !== undefined;
    const markup = { controls: this.#symbols.controls, thinking, calls: format && this.#callMarkup(format) };
    const compiled = format || constrained ? await this.#compile(body, markup) : undefined;
    const answerEnd = this.#thinking?.answerEnd;
    const rules = {
      symbols: format || thinking || answerEnd ? this.#symbols : undefined,
      spellsOthers: body.skip_special_tokens === false,
    };
    return {
      grammar: compiled?.grammar ?? null,
      thinks: thinking !== undefined,
      newParser: () =>
        new ReplyParser(
          new SettledText(this.vocabulary, rules),
          thinking && new ThoughtParser(thinking, format !== undefined),
          format && compiled && new CallParser(format, compiled.patterns, format.bare || constrained),
          answerEnd,
        ),
    };
  }

  /** What must follow a prompt that was rendered with thinking off, for the answer to come next. */
  skipThinking(prompt: Int32Array): (string | TokenId)[] {
    const thinking = this.#thinkingAfter(prompt, { chat_template_kwargs: { enable_thinking: false } });
    if (!thinking) return [];
    const { isOpen, emptyThought } = thinking;
    return this.#symbols.partsOf((isOpen ? "" : emptyThought.start) + emptyThought.end);
  }

  #thinkingAfter(prompt: Int32Array, body: Body): Thinking | undefined {
    const format = this.#thinking;
    if (!format) return undefined;
    const text = new SettledText(this.vocabulary, { symbols: this.#symbols, spellsOthers: false });
    const tail = trimEnd(
      Array.from(prompt.subarray(-TAIL_TOKENS), (token) => text.symbolsOf(token)).join(""),
    );
    if (tail.endsWith(format.open)) return { ...format, isOpen: true };
    const isOff = format.switchLeavesNoMark && templateVariablesOf(body).enable_thinking === false;
    return isOff || tail.endsWith(format.answerLead || format.close) || body.continue_final_message
      ? undefined
      : { ...format, isOpen: false };
  }

  #callMarkup({ symbols: _symbols, ...format }: CallFormat): Markup["calls"] {
    const lead = format.bare
      ? this.vocabulary.specialTokens.find(({ text }) => text === BARE_CALL_LEAD)
      : undefined;
    return { ...format, lead: lead?.token ?? null };
  }

  async #compile(body: Fields, markup: Markup): Promise<ReplyGrammar> {
    const key = stringifyJson({ fields: fieldsOf(body), limits: this.limits, markup });
    let entry = this.#latest?.deref();
    if (entry?.key !== key) {
      entry = { key, compiled: compileAside(key, { heavy: key.length > LIGHT_CHARACTERS }) };
      this.#latest = new WeakRef(entry);
    }
    return entry.compiled;
  }

  #callFormat(): CallFormat {
    if (typeof this.#calls !== "string") return this.#calls;
    const message = `This model's chat template ${this.#calls}. Leave out tools, or give a --chat-template with them.`;
    throw badRequest("tools_not_supported", message, "tools");
  }
}
