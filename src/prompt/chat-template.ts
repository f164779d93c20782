// Renders a chat with the model's own Jinja template, so that only the template writes control tokens.
import type { Template } from "@huggingface/jinja";
import { badRequest, messageOf } from "../protocol/errors.js";
import { activeToolsOf } from "../protocol/request.js";
import type { ChatBody, Message } from "../protocol/request-schema.js";
import { type Filter, templateMessage, templateTool } from "./chat-messages.js";
import type { ControlTokens, Parts } from "./control-tokens.js";
import { parseJinja } from "./jinja.js";

export interface TemplateSettings {
  controls: ControlTokens;
  bosToken: string | null;
  eosToken: string | null;
  maxJsonDepth: number;
}

const RESERVED = ["messages", "tools", "add_generation_prompt", "bos_token", "eos_token"];

/** Jinja wraps each value in an object of several hundred bytes. */
const MAX_VALUES = 100_000;

function checkValueCount(variables: object): void {
  const unvisited = [variables];
  let count = 0;
  for (let parent = unvisited.pop(); parent; parent = unvisited.pop()) {
    const children = Array.isArray(parent) ? parent : Object.values(parent);
    count += children.length;
    if (count > MAX_VALUES) {
      const message =
        `messages, tools and chat_template_kwargs hold over ${MAX_VALUES} JSON values, which is the limit. ` +
        "Send large data as a string.";
      throw badRequest("chat_too_complex", message, "messages");
    }
    for (const child of children) if (typeof child === "object" && child !== null) unvisited.push(child);
  }
}

const controlsIn = (parts: Parts) => parts.filter((part) => typeof part === "number").join();

export class ChatTemplate {
  readonly #template: Template;
  readonly #knowsDeveloper: boolean;

  /** Throws if the source is not Jinja. */
  constructor(
    source: string,
    private readonly settings: TemplateSettings,
  ) {
    this.#template = parseJinja(source);
    this.#knowsDeveloper = /["']developer["']/.test(source);
  }

  /** With the variables that transformers sets. Nothing is done about control tokens. */
  render(variables: object): string {
    const { bosToken, eosToken } = this.settings;
    const standard = { tools: null, documents: null, bos_token: bosToken ?? "", eos_token: eosToken ?? "" };
    return this.#template.render({ ...standard, ...variables });
  }

  /** The chat as transformers renders it, where a user's text may still spell a control token. */
  plainParts(body: ChatBody): Parts {
    const variables = this.#variables(body, (value) => value);
    checkValueCount(variables);
    return this.settings.controls.split(this.#renderOrRefuse(variables));
  }

  /**
   * `plain` itself, unless that has a control token that the template did not write.
   * A second rendering, from defused text, shows which those are. It cannot simply replace the first,
   * because templates look for such things as </think> in what they are given.
   */
  safeParts(body: ChatBody, plain: Parts): Parts {
    const { controls } = this.settings;
    let needsDefusing = false;
    const variables = this.#variables(body, (value) => {
      const defused = controls.defuse(value);
      needsDefusing ||= defused !== value;
      return defused;
    });
    if (!needsDefusing) return plain;
    const defused = controls.splitDefused(this.#renderOrRefuse(variables));
    return controlsIn(plain) === controlsIn(defused) ? plain : defused;
  }

  #renderOrRefuse(variables: object): string {
    try {
      return this.render(variables);
    } catch (error) {
      const reason = messageOf(error).slice(0, 400);
      throw badRequest("chat_template_error", `The chat template refused the request: ${reason}`, "messages");
    }
  }

  #variables(body: ChatBody, filter: Filter): object {
    const extras = Object.entries(body.chat_template_kwargs ?? {}).map(([name, value]) => {
      if (!RESERVED.includes(name)) return [name, filter(value)];
      const param = `chat_template_kwargs.${name}`;
      throw badRequest("invalid_value", `${param} cannot be set. Leave it out.`, param);
    });
    const tools = activeToolsOf(body).map((tool) => templateTool(tool, filter));
    return {
      ...Object.fromEntries(extras),
      messages: body.messages.map((message) =>
        templateMessage(this.#withKnownRole(message), filter, this.settings.maxJsonDepth),
      ),
      tools: tools.length > 0 ? tools : null,
      add_generation_prompt: true,
    };
  }

  #withKnownRole(message: Message): Message {
    return message.role === "developer" && !this.#knowsDeveloper ? { ...message, role: "system" } : message;
  }
}
