// From a request's response_format and tools to the grammar that its reply must follow. It needs no more than plain
// data, so a costly one can be compiled on a side thread.
import type { TokenId } from "../addon/wire.js";
import { COMPACT, JsonGrammar } from "../grammar/json-grammar.js";
import type { Schema } from "../grammar/schema.js";
import { choice, type Term } from "../grammar/term.js";
import type { Limits } from "../protocol/limits.js";
import type { ChatBody } from "../protocol/request-schema.js";
import { defineTask, type Effort } from "../system/side-thread.js";
import type { CallMarkup } from "./call-format.js";
import { callsTerm, textOrCalls, wholeCalls } from "./call-grammar.js";
import { SymbolTerms } from "./symbols.js";
import { type JsonPatterns, taggedArguments } from "./tagged-arguments.js";

export type Fields = Pick<ChatBody, "response_format" | "tools" | "tool_choice" | "parallel_tool_calls">;

export interface GrammarRequest {
  fields: Fields;
  limits: Limits;
  /** How the model writes calls. Without it the tools' schemas are only checked, and the grammar is of no use. */
  calls?: Omit<CallMarkup, "symbols"> & { controls: TokenId[] };
}

export interface ReplyGrammar {
  grammar: Uint8Array;
  /** By tool. */
  patterns: Map<string, JsonPatterns>;
}

const AN_OBJECT = { type: "object" };
const NO_PARAMETERS = { properties: {} };

export const wantsJson = (body: Fields) => (body.response_format?.type ?? "text") !== "text";
export const mayCall = (body: Fields) => body.tool_choice !== "none" && (body.tools?.length ?? 0) > 0;

function contentTerm(json: JsonGrammar, { response_format: format }: Fields): Term {
  const path = "response_format.json_schema.schema";
  const schema = json.read(format?.type === "json_schema" ? format.json_schema.schema : AN_OBJECT, path);
  return json.needed(json.value([schema], COMPACT), path);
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

function schemasOnly(json: JsonGrammar, body: Fields): ReplyGrammar {
  const tools = mayCall(body) ? toolsOf(json, body) : [];
  const terms = tools.map(({ schemas, path }) => json.needed(json.value(schemas, COMPACT), path));
  if (wantsJson(body)) terms.push(contentTerm(json, body));
  const grammar = json.compile(choice(terms), mayCall(body) ? "tools" : "response_format");
  return { grammar, patterns: new Map() };
}

function withCalls(json: JsonGrammar, body: Fields, format: CallMarkup): ReplyGrammar {
  const { tags } = format;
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
  return { grammar: json.compile(choice(alternatives), "tools"), patterns };
}

export function compileReplyGrammar({ fields, limits, calls }: GrammarRequest, effort: Effort): ReplyGrammar {
  const json = new JsonGrammar(limits, effort);
  if (!calls) return schemasOnly(json, fields);
  return withCalls(json, fields, { ...calls, symbols: new SymbolTerms(calls.controls) });
}

export const compileAside = defineTask(import.meta.url, compileReplyGrammar);
