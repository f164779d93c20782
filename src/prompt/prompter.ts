// Turns a request's messages, text or token ids into prompts of tokens.
import type { TokenId } from "../addon/wire.js";
import type { Session } from "../engine/session.js";
import type { EngineSetup } from "../engine/setup.js";
import { badRequest, messageOf, PlateauError } from "../protocol/errors.js";
import { activeToolsOf } from "../protocol/request.js";
import type { ChatBody } from "../protocol/request-schema.js";
import type { RenderChat } from "../tools/structured-output.js";
import { ChatTemplate, type TemplateSettings } from "./chat-template.js";
import { ControlTokens, type Parts } from "./control-tokens.js";

/** A model whose template is missing or unreadable still serves text completions. */
function compile(source: string | null, settings: TemplateSettings): ChatTemplate | PlateauError {
  const fix = "Start with --chat-template FILE, or use /v1/completions.";
  if (!source) return badRequest("no_chat_template", `The model has no chat template. ${fix}`, "messages");
  try {
    return new ChatTemplate(source, settings);
  } catch (error) {
    const message = `The model's chat template cannot be read (${messageOf(error)}). ${fix}`;
    return badRequest("no_chat_template", message, "messages");
  }
}

export class Prompter {
  readonly bosToken: string | null;
  readonly eosToken: string | null;
  /** The template that requests with tools use, for working out its format of a call. */
  readonly renderWithTools: RenderChat | null;
  readonly #controls: ControlTokens;
  readonly #template: ChatTemplate | PlateauError;
  readonly #toolTemplate: ChatTemplate | PlateauError;

  constructor(
    private readonly session: Session,
    { chatTemplate, limits }: EngineSetup,
    private readonly context: number,
  ) {
    const { facts, vocabulary } = session;
    this.bosToken = facts.bos === null ? null : vocabulary.name(facts.bos);
    this.eosToken = facts.eos === null ? null : vocabulary.name(facts.eos);
    this.#controls = new ControlTokens(vocabulary.specialTokens);
    const { bosToken, eosToken } = this;
    const settings = {
      specialTokens: vocabulary.specialTokens,
      bosToken,
      eosToken,
      maxJsonDepth: limits.maxJsonDepth,
    };
    this.#template = compile(chatTemplate ?? facts.chatTemplate, settings);
    const forTools =
      !chatTemplate && facts.toolTemplate ? compile(facts.toolTemplate, settings) : this.#template;
    this.#toolTemplate = forTools;
    this.renderWithTools = forTools instanceof ChatTemplate ? (chat) => forTools.render(chat) : null;
  }

  /** Throws a 400 for a prompt that is empty, or has a token that the model lacks. */
  async textPrompt(prompt: string | TokenId[]): Promise<Int32Array> {
    if (typeof prompt === "string") return this.#tokenize(this.textParts(prompt), "prompt", true);
    return Int32Array.from(this.checkTokens(prompt, "prompt"));
  }

  /** Raw text may spell control tokens: it has no other way to hold them. */
  textParts(text: string): Parts {
    return this.#controls.split(text);
  }

  checkTokens(tokens: TokenId[], param: string): TokenId[] {
    const { size } = this.session.vocabulary;
    const at = tokens.findIndex((token) => !Number.isInteger(token) || token < 0 || token >= size);
    if (at < 0) return tokens;
    const message = `${param} has the token ${tokens[at]}, but the model's tokens are 0 to ${size - 1}.`;
    throw badRequest("invalid_token", message, param);
  }

  async chatPrompt(body: ChatBody): Promise<Int32Array> {
    const template = activeToolsOf(body).length > 0 ? this.#toolTemplate : this.#template;
    if (template instanceof PlateauError) throw template;
    // Some templates take quadratic time, so a chat that cannot fit is never rendered.
    if (body.messages.length > this.context) throw this.#tooLong(body.messages.length, "messages");
    // Its length is checked first, since defusing megabytes of brackets takes seconds.
    const plain = await template.parts(body);
    const tokens = await this.#tokenize(plain, "messages");
    const safe = await template.parts(body, plain);
    return safe === plain ? tokens : this.#tokenize(safe, "messages");
  }

  async #tokenize(parts: Parts, param: string, addSpecial = false): Promise<Int32Array> {
    this.#checkLength(parts, param);
    // Counting on to twice the context gives a near miss its exact length.
    const limit = 2 * this.context;
    const tokens = await this.session.tokenize(parts, { limit, addSpecial });
    if (tokens.length > limit) throw this.#tooLong(tokens.length, param);
    if (tokens.length === 0) throw badRequest("empty_prompt", "The prompt has no tokens.", param);
    return tokens;
  }

  /** Long runs of one character make few tokens but are slow to tokenize, so the limit on tokens comes too late. */
  #checkLength(parts: Parts, param: string): void {
    const characters = parts.reduce(
      (sum: number, part) => sum + (typeof part === "string" ? part.length : 1),
      0,
    );
    const leastTokens = Math.ceil(characters / this.session.vocabulary.longestBytes);
    if (leastTokens > this.context) throw this.#tooLong(leastTokens, param);
  }

  #tooLong(leastTokens: number, param: string): PlateauError {
    const message =
      `The prompt has at least ${leastTokens} tokens, but the context holds ${this.context}. ` +
      "Shorten it, or raise --context.";
    return badRequest("context_length_exceeded", message, param);
  }
}
