// From a request's response_format and tools to the grammar that its reply must follow.
import type { Vocabulary } from "../engine/vocabulary.js";
import { COMPACT, JsonGrammar } from "../grammar/json-grammar.js";
import type { Schema } from "../grammar/schema.js";
import { choice, type Term } from "../grammar/term.js";
import { badRequest } from "../protocol/errors.js";
import type { Limits } from "../protocol/limits.js";
import type { ChatBody } from "../protocol/request-schema.js";
import { type CallFormat, learnCallFormat, type RenderChat } from "./call-format.js";
import { callsTerm, textOrCalls, wholeCalls } from "./call-grammar.js";
import { CallParser } from "./call-parser.js";
import { type JsonPatterns, taggedArguments } from "./tagged-arguments.js";

export type { RenderChat };

type Fields = Pick<ChatBody, "response_format" | "tools" | "tool_choice" | "parallel_tool_calls">;

export interface Structure {
  grammar: Uint8Array | null;
  newCallParser: (() => CallParser) | null;
}

const AN_OBJECT = { type: "object" };
const NO_PARAMETERS = { properties: {} };

const wantsJson = (body: Fields) => (body.response_format?.type ?? "text") !== "text";
const mayCall = (body: Fields) => body.tool_choice !== "none" && (body.tools?.length ?? 0) > 0;

function contentTerm(json: JsonGrammar, { response_format: format }: Fields): Term {
  const path = "response_format.json_schema.schema";
  const schema = json.read(format?.type === "json_schema" ? format.json_schema.schema : AN_OBJECT, path);
  return json.needed(json.value([schema], COMPACT), path);
}

/** A batch's rows mostly share a schema. The last grammar is cached weakly, until the next garbage collection. */
let latest: WeakRef<{ key: string; grammar: Uint8Array }> | undefined;

function contentGrammar(body: Fields, limits: Limits): Uint8Array {
  const key = JSON.stringify([body.response_format, limits]);
  const known = latest?.deref();
  if (known?.key === key) return known.grammar;
  const json = new JsonGrammar(limits);
  const grammar = json.compile(contentTerm(json, body), "response_format");
  latest = new WeakRef({ key, grammar });
  return grammar;
}

/** The tools that the model may call. */
function toolsOf(json: JsonGrammar, body: Fields): { name: string; schemas: Schema[]; path: string }[] {
  const chosen = typeof body.tool_choice === "object" ? body.tool_choice?.function.name : undefined;
  return (body.tools ?? []).flatMap(({ function: { name, parameters } }, index) => {
    if (name !== (chosen ?? name)) return [];
    const path = `tools[${index}].function.parameters`;
    // Many clients send {} for a function that takes nothing.
    const given = parameters && Object.keys(parameters).length > 0 ? parameters : NO_PARAMETERS;
    return [{ name, path, schemas: [json.read(given, path), json.read(AN_OBJECT, path)] }];
  });
}

/** Refuses, before a model is known, the schemas that cannot be enforced. */
export function checkStructuredOutput(body: Fields, limits: Limits): void {
  if (!mayCall(body)) {
    if (wantsJson(body)) contentGrammar(body, limits);
    return;
  }
  const json = new JsonGrammar(limits);
  const terms = toolsOf(json, body).map(({ schemas, path }) =>
    json.needed(json.value(schemas, COMPACT), path),
  );
  if (wantsJson(body)) terms.push(contentTerm(json, body));
  json.compile(choice(terms), "tools");
}

/** For one model. */
export class StructuredOutput {
  #format: CallFormat | string | undefined;

  /** `render` is null if the model has no chat template. */
  constructor(
    private readonly render: RenderChat | null,
    private readonly vocabulary: Vocabulary,
    private readonly limits: Limits,
  ) {}

  structureOf(body: Fields): Structure {
    if (mayCall(body)) return this.#withCalls(body, this.#callFormat());
    return { grammar: wantsJson(body) ? contentGrammar(body, this.limits) : null, newCallParser: null };
  }

  #callFormat(): CallFormat {
    this.#format ??= this.render ? learnCallFormat(this.render, this.vocabulary) : "is missing";
    if (typeof this.#format !== "string") return this.#format;
    const message = `This model's chat template ${this.#format}. Leave out tools, or give a --chat-template with them.`;
    throw badRequest("tools_not_supported", message, "tools");
  }

  #withCalls(body: Fields, format: CallFormat): Structure {
    const { tags, bare } = format;
    const json = new JsonGrammar(this.limits);
    const terms = new Map<string, Term>();
    const patterns = new Map<string, JsonPatterns>();
    for (const { name, schemas, path } of toolsOf(json, body)) {
      const tagged = tags && taggedArguments(json, schemas, format, tags, path);
      terms.set(name, json.needed(tagged?.term ?? json.value(schemas, format.separators), path));
      patterns.set(name, tagged?.patterns ?? new Map());
    }

    const toolChoice = body.tool_choice ?? "auto";
    const calls = callsTerm(
      format,
      terms,
      typeof toolChoice === "string" && body.parallel_tool_calls !== false,
    );
    const alternatives = [wholeCalls(format, calls)];
    if (toolChoice === "auto")
      alternatives.push(wantsJson(body) ? contentTerm(json, body) : textOrCalls(format, calls));
    return {
      grammar: json.compile(choice(alternatives), "tools"),
      newCallParser: () => new CallParser(format, patterns, bare || wantsJson(body)),
    };
  }
}
