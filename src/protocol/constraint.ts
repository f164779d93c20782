// What an answer must look like. A request has several ways to say it: OpenAI's, llama.cpp's and two of vLLM's.
import { badRequest, messageOf } from "./errors.js";
import { parseJson } from "./json.js";
import { measureJson } from "./json-body.js";
import { DEFAULT_LIMITS } from "./limits.js";
import { jsonTooDeep } from "./request-check.js";
import type { ChatBody } from "./request-schema.js";

export type ConstraintFields = Pick<
  ChatBody,
  "response_format" | "structured_outputs" | "guided_choice" | "guided_regex" | "guided_json"
>;

/** `path` is its place in the body. */
export type Constraint = { path: string } & (
  | { kind: "json"; schema: unknown }
  | { kind: "choice"; choices: string[] }
  | { kind: "regex"; pattern: string }
);

export const AN_OBJECT = { type: "object" };

function schemaIn(given: object | string, path: string): unknown {
  if (typeof given !== "string") return given;
  const { maxJsonDepth } = DEFAULT_LIMITS;
  if (measureJson(Buffer.from(given)).depth > maxJsonDepth) throw jsonTooDeep(maxJsonDepth, path);
  try {
    return parseJson(given);
  } catch (error) {
    throw badRequest("invalid_schema", `${path} is not JSON: ${messageOf(error)}`, path);
  }
}

function* constraintsIn(body: ConstraintFields): Generator<Constraint> {
  const { response_format: format, structured_outputs: outputs } = body;
  if (format?.type === "json_object")
    yield {
      kind: "json",
      path: "response_format.schema",
      schema: format.schema ? { ...AN_OBJECT, ...format.schema } : AN_OBJECT,
    };
  if (format?.type === "json_schema")
    yield { kind: "json", path: "response_format.json_schema.schema", schema: format.json_schema.schema };
  if (outputs?.json_object) yield { kind: "json", path: "structured_outputs.json_object", schema: AN_OBJECT };
  const older = { choice: body.guided_choice, regex: body.guided_regex, json: body.guided_json };
  for (const [prefix, { choice, regex, json }] of [
    ["structured_outputs.", outputs ?? {}],
    ["guided_", older],
  ] as const) {
    if (choice != null) yield { kind: "choice", path: `${prefix}choice`, choices: choice };
    if (regex != null) yield { kind: "regex", path: `${prefix}regex`, pattern: regex };
    if (json != null) yield { kind: "json", path: `${prefix}json`, schema: schemaIn(json, `${prefix}json`) };
  }
}

/** Throws a 400 if the body has two. */
export function constraintOf(body: ConstraintFields): Constraint | undefined {
  const [first, second] = constraintsIn(body);
  if (!second) return first;
  const message = `${first?.path} and ${second.path} both say what the answer must be. Put all of that into one of them.`;
  throw badRequest("invalid_value", message, second.path);
}

/** The field of the body that holds it. */
export const fieldOf = ({ path }: Constraint) => path.split(".")[0] as string;
