// From a request's constraint and tools to the grammar that its reply must follow. It needs no more than plain
// data, so a costly one can be compiled on a side thread.
import type { TokenId } from "../addon/wire.js";
import { JsonGrammar } from "../grammar/json-grammar.js";
import { COMPACT } from "../grammar/notation.js";
import { Budget } from "../grammar/refusals.js";
import type { Schema } from "../grammar/schema.js";
import { choice, NEVER, oneOfTexts, type Term } from "../grammar/term.js";
import {
  AN_OBJECT,
  type Constraint,
  type ConstraintFields,
  constraintOf,
  fieldOf,
} from "../protocol/constraint.js";
import { PlateauError } from "../protocol/errors.js";
import { parseJson } from "../protocol/json.js";
import type { Limits } from "../protocol/limits.js";
import { toolUseOf } from "../protocol/request.js";
import type { ChatBody } from "../protocol/request-schema.js";
import { defineTask, type Effort } from "../system/side-thread.js";
import type { CallMarkup } from "./call-format.js";
import { afterThinking, callsTerm, textOrCalls, wholeCalls } from "./call-grammar.js";
import { harmonyTerm } from "./harmony.js";
import { type JsonPatterns, listedArguments } from "./listed-arguments.js";
import { SymbolTerms } from "./symbols.js";
import { ANY_TEXT } from "./text-scan.js";
import type { Thinking } from "./thinking-format.js";

export type Fields = ConstraintFields & Pick<ChatBody, "tools" | "tool_choice" | "parallel_tool_calls">;

/** How the model writes a reply. */
export interface Markup {
  /** The tokens that its symbols stand for. */
  controls: TokenId[];
  /** Without it the tools' schemas are only checked, and the grammar is of no use. */
  calls?: Omit<CallMarkup, "symbols">;
  thinking?: Thinking;
}

export interface GrammarRequest {
  fields: Fields;
  limits: Limits;
  markup?: Markup;
}

export interface ReplyGrammar {
  grammar: Uint8Array;
  /** By tool. */
  patterns: Map<string, JsonPatterns>;
}

const NO_PARAMETERS = { properties: {} };

export const mayCall = (body: Fields) => body.tool_choice !== "none" && (body.tools?.length ?? 0) > 0;

function contentTerm(json: JsonGrammar, constraint: Constraint): Term {
  const { path } = constraint;
  if (constraint.kind === "choice") return oneOfTexts([...new Set(constraint.choices)]);
  if (constraint.kind === "regex") return json.needed(json.matching(constraint.pattern, path), path);
  return json.needed(json.value([json.read(constraint.schema, path)], COMPACT), path);
}

const parametersPath = (index: number) => `tools[${index}].function.parameters`;

/** The tools that the model may call. One that is not strict goes without the keywords at the `dropped` paths. */
function toolsOf(
  json: JsonGrammar,
  body: Fields,
  dropped: Set<string>,
): { name: string; schemas: Schema[]; path: string }[] {
  const { names } = toolUseOf(body);
  return (mayCall(body) ? (body.tools ?? []) : []).flatMap(
    ({ function: { name, parameters, strict } }, index) => {
      if (names && !names.includes(name)) return [];
      const path = parametersPath(index);
      // Many clients send {} for a function that takes nothing.
      const given = parameters && Object.keys(parameters).length > 0 ? parameters : NO_PARAMETERS;
      return [
        {
          name,
          path,
          schemas: [json.read(given, path, strict ? undefined : dropped), json.read(AN_OBJECT, path)],
        },
      ];
    },
  );
}

/** `tools` holds the arguments of each name, and `content` is null where any text will do. */
function replyTerm(
  { fields, markup }: GrammarRequest,
  symbols: SymbolTerms,
  tools: Map<string, Term>,
  content: Term | null,
): Term {
  const { mode } = toolUseOf(fields);
  const mayAnswer = mode === "auto" || mode === "none";
  const thinking = markup?.thinking;
  if (thinking?.harmony)
    return harmonyTerm(symbols, thinking.harmony, tools, mayAnswer ? (content ?? ANY_TEXT) : NEVER);

  let answer = choice([...tools.values(), content ?? NEVER]);
  if (markup?.calls) {
    const format = { ...markup.calls, symbols };
    const calls = callsTerm(format, tools, mode !== "one" && fields.parallel_tool_calls !== false);
    answer = choice([wholeCalls(format, calls), mayAnswer ? (content ?? textOrCalls(format, calls)) : NEVER]);
  }
  return thinking ? afterThinking(symbols, thinking, answer) : answer;
}

function compile(request: GrammarRequest, json: JsonGrammar, dropped: Set<string>): ReplyGrammar {
  const { fields, markup } = request;
  const symbols = new SymbolTerms(markup?.controls);
  const format = markup?.calls && { ...markup.calls, symbols };
  const terms = new Map<string, Term>();
  const patterns = new Map<string, JsonPatterns>();
  for (const { name, schemas, path } of toolsOf(json, fields, dropped)) {
    const listed = format && format.style !== "object" ? listedArguments(json, schemas, format, path) : null;
    terms.set(name, json.needed(listed?.term ?? json.value(schemas, format?.notation ?? COMPACT), path));
    patterns.set(name, listed?.patterns ?? new Map());
  }

  const constraint = constraintOf(fields);
  const reply = replyTerm(request, symbols, terms, constraint ? contentTerm(json, constraint) : null);
  return {
    grammar: json.compile(reply, constraint && !mayCall(fields) ? fieldOf(constraint) : "tools"),
    patterns,
  };
}

/** The path of a keyword that cannot be enforced, if it is in a tool that is not strict. */
function droppablePath(error: unknown, { tools }: Fields): string | undefined {
  if (!(error instanceof PlateauError) || !error.param) return undefined;
  const { code, param } = error;
  const isLoose = tools?.some(
    (tool, index) => !tool.function.strict && param.startsWith(`${parametersPath(index)}.`),
  );
  return isLoose && (code === "unsupported_schema" || param.endsWith(".pattern")) ? param : undefined;
}

/** Whether some keywords can be enforced shows only in compiling them. All the tries share one budget. */
export function compileReplyGrammar(request: GrammarRequest, effort: Effort): ReplyGrammar {
  const budget = new Budget(effort);
  const dropped = new Set<string>();
  for (;;) {
    try {
      return compile(request, new JsonGrammar(request.limits, budget), dropped);
    } catch (error) {
      const path = droppablePath(error, request.fields);
      if (path === undefined || dropped.has(path)) throw error;
      dropped.add(path);
    }
  }
}

/** The request crosses to the thread as JSON, which keeps the order of its keys. */
export function compileFromJson(request: string, effort: Effort): ReplyGrammar {
  return compileReplyGrammar(parseJson(request) as GrammarRequest, effort);
}

export const compileAside = defineTask(import.meta.url, compileFromJson);
