// Renders a chat with the model's own Jinja template, so that only the template writes control tokens.

import { IMAGE_PLACEHOLDER } from "../addon/wire.js";
import type { SpecialToken } from "../engine/vocabulary.js";
import { compileTemplate, type Render } from "../jinja/template.js";
import { badRequest, messageOf } from "../protocol/errors.js";
import { parseJson, stringifyJson } from "../protocol/json.js";
import { activeToolsOf, templateVariablesOf } from "../protocol/request.js";
import { defineTask, LIGHT_BYTES } from "../system/side-thread.js";
import {
  type Filter,
  type PromptChat,
  type PromptMessage,
  type Runs,
  runsOf,
  templateContent,
  templateMessage,
  templateTool,
} from "./chat-messages.js";
import { ControlTokens, type Parts } from "./control-tokens.js";
import { type ImageFormat, imageFormatOf } from "./image-parts.js";
import {
  type Adapter,
  adapterFor,
  type Chat,
  contentAsParts,
  knowsDeveloper,
  takesOnlyParts,
  toolsInSystemMessage,
} from "./template-adapters.js";

export interface TemplateSettings {
  specialTokens: readonly SpecialToken[];
  /** See `ControlTokens`. */
  markup?: readonly string[];
  bosToken: string | null;
  eosToken: string | null;
  maxJsonDepth: number;
  /** The template has no place for tools, and is to be given them in its system message. */
  listsTools?: boolean;
  /** The model takes pictures. */
  sees?: boolean;
}

const RESERVED = ["messages", "tools", "add_generation_prompt", "bos_token", "eos_token"];

/** How some templates read a message's thinking. */
const THOUGHT_FIELD = /\bmessage\.(thinking|reasoning)\b/;

/** Ends the message that is to be continued, so that the rendering can be cut there. It is a noncharacter. */
const CUT = "\ufdd1";

/** Probes compare renderings, so midnight must not fall between two of them. */
const PROBE_TIME = new Date(2026, 0, 15);

/** The template is given a copy of each, and some templates take quadratic time. */
const MAX_VALUES = 100_000;

/** Rendering this many takes some tens of milliseconds. */
const LIGHT_VALUES = 2000;

/** Whether a JSON value holds more values, or more characters in its keys and strings, than these. */
function exceeds(root: object, mostValues: number, mostCharacters = Number.POSITIVE_INFINITY): boolean {
  const unvisited = [root];
  let values = 0;
  let characters = 0;
  for (let parent = unvisited.pop(); parent; parent = unvisited.pop()) {
    const keys = Array.isArray(parent) ? [] : Object.keys(parent);
    values += Array.isArray(parent) ? parent.length : keys.length;
    if (values > mostValues) return true;
    for (const child of [...keys, ...Object.values(parent)]) {
      if (typeof child === "string") characters += child.length;
      else if (typeof child === "object" && child !== null) unvisited.push(child);
    }
  }
  return characters > mostCharacters;
}

function checkValueCount(variables: object): void {
  if (!exceeds(variables, MAX_VALUES)) return;
  const message =
    `messages, tools and chat_template_kwargs hold over ${MAX_VALUES} JSON values, which is the limit. ` +
    "Send large data as a string.";
  throw badRequest("chat_too_complex", message, "messages");
}

/** The time that the template sees. A request may fix it, so that its prompt is the same on any day. */
function timeOf({ chat_template_kwargs }: PromptChat): Date {
  const given = chat_template_kwargs?.strftime_now;
  if (given == null) return new Date();
  const day = typeof given === "string" && /^\d{4}-\d\d-(\d\d)$/.exec(given)?.[1];
  // Without a time of day, JavaScript would read the date as UTC's, and print the day before in America.
  const time = day && new Date(`${given}T00:00`);
  if (time && time.getDate() === Number(day)) return time;
  const param = "chat_template_kwargs.strftime_now";
  throw badRequest("invalid_value", `${param} must be a date, such as "2026-01-15".`, param);
}

const controlsIn = (parts: Parts) => parts.filter((part) => typeof part === "number").join();

export class ChatTemplate {
  readonly #render: Render;
  readonly #adapt: Adapter;
  readonly #thoughtField: string;
  readonly #knowsDeveloper: boolean;
  readonly #takesOnlyParts: boolean;
  readonly #images: ImageFormat | undefined;
  readonly #controls: ControlTokens;

  /** Throws if the source is not Jinja. */
  constructor(
    readonly source: string,
    private readonly settings: TemplateSettings,
  ) {
    this.#render = compileTemplate(source);
    this.#takesOnlyParts = takesOnlyParts((chat) => this.#renderAdapted(chat as Chat, PROBE_TIME, false));
    const controls = settings.specialTokens.map(({ text }) => text);
    this.#adapt = adapterFor((chat) => this.#renderAdapted(chat as Chat, PROBE_TIME), controls);
    const readsOther = source.includes("reasoning_content") ? null : THOUGHT_FIELD.exec(source);
    this.#thoughtField = readsOther?.[1] ?? "reasoning_content";
    this.#images = settings.sees ? imageFormatOf((chat) => this.render(chat)) : undefined;
    // The marker counts as a control token, so only the template can write it.
    const marker = this.#images && {
      text: this.#images.marker,
      token: IMAGE_PLACEHOLDER,
      stripsLeft: false,
      stripsRight: false,
    };
    this.#controls = new ControlTokens(settings.specialTokens.concat(marker ?? []), settings.markup);
    this.#knowsDeveloper = knowsDeveloper(source, (chat) => this.render(chat));
  }

  /** With the variables that transformers sets. Nothing is done about control tokens. */
  render(variables: object, now = PROBE_TIME): string {
    return this.#renderAdapted(this.#adapt(variables as Chat), now);
  }

  #renderAdapted(chat: Chat, now: Date, asParts = this.#takesOnlyParts): string {
    const { bosToken, eosToken, listsTools } = this.settings;
    const standard = { tools: null, documents: null, bos_token: bosToken ?? "", eos_token: eosToken ?? "" };
    const listed = listsTools ? toolsInSystemMessage(chat) : chat;
    return this.#render({ ...standard, ...(asParts ? contentAsParts(listed) : listed) }, now);
  }

  /** `plainParts`, or `safeParts` when given those. A large chat is rendered on the side thread. */
  async parts(body: PromptChat, plain?: Parts): Promise<Parts> {
    const { messages, tools, tool_choice, add_generation_prompt, continue_final_message } = body;
    const chat_template_kwargs = templateVariablesOf(body);
    const chat = {
      messages,
      tools,
      tool_choice,
      chat_template_kwargs,
      add_generation_prompt,
      continue_final_message,
    };
    if (!exceeds(chat, LIGHT_VALUES, LIGHT_BYTES))
      return plain ? this.safeParts(chat, plain) : this.plainParts(chat);
    const { source, settings } = this;
    return (
      (await renderAside({ source, settings, chatJson: stringifyJson(chat), plain }, { heavy: true })) ??
      (plain as Parts)
    );
  }

  /** The chat as transformers renders it, where a user's text may still spell a control token. */
  plainParts(body: PromptChat): Parts {
    const variables = this.#variables(body, (value) => value);
    checkValueCount(variables);
    return this.#controls.split(this.#renderOrRefuse(variables, body));
  }

  /**
   * `plain` itself, unless that has a control token that the template did not write.
   * A second rendering, from defused text, shows which those are. It cannot simply replace the first,
   * because templates look for such things as </think> in what they are given.
   */
  safeParts(body: PromptChat, plain: Parts): Parts {
    const controls = this.#controls;
    let needsDefusing = false;
    const variables = this.#variables(body, (value) => {
      const defused = controls.defuse(value);
      needsDefusing ||= defused !== value;
      return defused;
    });
    if (!needsDefusing) return plain;
    const defused = controls.splitDefused(this.#renderOrRefuse(variables, body));
    return controlsIn(plain) === controlsIn(defused) ? plain : defused;
  }

  #renderOrRefuse(variables: object, body: PromptChat): string {
    const now = timeOf(body);
    try {
      const text = this.render(variables, now);
      if (!body.continue_final_message) return text;
      if (!text.includes(CUT)) throw new Error("it leaves out the message that is to be continued");
      return text.slice(0, text.lastIndexOf(CUT));
    } catch (error) {
      const reason = messageOf(error).slice(0, 400);
      throw badRequest("chat_template_error", `The chat template refused the request: ${reason}`, "messages");
    }
  }

  #variables(body: PromptChat, filter: Filter): object {
    const extras = Object.entries(body.chat_template_kwargs ?? {}).map(([name, value]) => {
      if (!RESERVED.includes(name)) return [name, filter(value)];
      const param = `chat_template_kwargs.${name}`;
      throw badRequest("invalid_value", `${param} cannot be set. Leave it out.`, param);
    });
    const continued = body.continue_final_message ? body.messages.length - 1 : -1;
    const tools = activeToolsOf(body).map((tool) => templateTool(tool, filter));
    return {
      ...Object.fromEntries(extras),
      messages: body.messages.map((message, at) =>
        this.#message(message, at === continued ? [CUT] : [], filter),
      ),
      tools: tools.length > 0 ? tools : null,
      add_generation_prompt: body.add_generation_prompt ?? !body.continue_final_message,
    };
  }

  #message(message: PromptMessage, ending: Runs, filter: Filter): object {
    const role = message.role === "developer" && !this.#knowsDeveloper ? "system" : message.role;
    // The application writes the system's messages and the model its own, so markup in those keeps its meaning.
    const textOf = (text: string) =>
      filter(role === "user" || role === "tool" ? this.#controls.breakMarkup(text) : text);
    const runs = runsOf(message).map((run) => (typeof run === "string" ? textOf(run) : run));
    const content = templateContent(role, [...runs, ...ending], this.#images);
    return templateMessage(
      { ...message, role },
      content,
      filter,
      this.settings.maxJsonDepth,
      this.#thoughtField,
    );
  }
}

/** Null stands for `plain` itself, which would come back from the thread as a copy. */
export function renderLargeChat(given: {
  source: string;
  settings: TemplateSettings;
  chatJson: string;
  plain?: Parts;
}): Parts | null {
  const { plain } = given;
  const chat = parseJson(given.chatJson) as PromptChat;
  const template = new ChatTemplate(given.source, given.settings);
  const parts = plain ? template.safeParts(chat, plain) : template.plainParts(chat);
  return parts === plain ? null : parts;
}

const renderAside = defineTask(import.meta.url, renderLargeChat);
