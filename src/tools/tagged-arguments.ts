// Arguments that each stand in their own tags, with strings written bare, as Qwen3-Coder and GLM write them.
import { inUtf8 } from "../grammar/char-encoding.js";
import { typeOf } from "../grammar/checker.js";
import { ANYTHING, all, literal, not, somewhere } from "../grammar/condition.js";
import type { JsonGrammar } from "../grammar/json-grammar.js";
import { entriesTerm, membersOf } from "../grammar/objects.js";
import { unsupported } from "../grammar/refusals.js";
import type { JsonType, Schema } from "../grammar/schema.js";
import { keywordValues } from "../grammar/shape.js";
import { choice, EMPTY, NEVER, oneOfTexts, sequence, type Term, text } from "../grammar/term.js";
import type { CallMarkup, Tags } from "./call-format.js";
import { leadingBytes, textOf } from "./symbols.js";

/** For each key, a pattern that tells a JSON value from a bare string. Null where it is always a string. */
export type JsonPatterns = Map<string, RegExp | null>;

const NUMBER = String.raw`-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?$`;
const JSON_PATTERNS: Partial<Record<JsonType, string>> = {
  object: String.raw`\{`,
  array: String.raw`\[`,
  number: NUMBER,
  integer: NUMBER,
  boolean: "true$|false$",
  null: "null$",
};

/** A bare string may not contain the closing tag, or look like a JSON value that is also allowed. So parsing is unambiguous. */
function taggedValue(json: JsonGrammar, schemas: Schema[], format: CallMarkup, tags: Tags, path: string) {
  const { shapes, strings } = json.checker;
  const allowed = shapes.of(schemas).map((shape) => json.allowed(shape));
  const kinds = allowed.flatMap(({ values, types }) => [...types, ...values.map(typeOf)]);
  const sources = [...new Set(kinds.flatMap((kind) => JSON_PATTERNS[kind] ?? []))];
  const jsonPattern = sources.length > 0 ? new RegExp(`^(?:${sources.join("|")})`) : null;
  const end = textOf(leadingBytes(tags.afterValue));

  const ambiguous = [
    ...(end ? [somewhere(literal(end, ANYTHING))] : []),
    ...(jsonPattern ? [strings.patterns.condition(jsonPattern.source, path)] : []),
  ];
  const extra = { condition: all(ambiguous.map(not)), key: `${end} ${jsonPattern}` };
  const isUnambiguous = (value: unknown) =>
    typeof value === "string" && !jsonPattern?.test(value) && !(end && value.includes(end));
  const listed = allowed.flatMap(({ values }) => values.filter(isUnambiguous) as string[]);
  const open = allowed.filter(({ types }) => types.includes("string"));
  const bare = choice([oneOfTexts(listed), ...open.map(({ shape }) => strings.term(shape, inUtf8, extra))]);

  const others = allowed.map(({ shape }) => ({
    ...shape,
    types: shape.types.filter((type) => type !== "string"),
  }));
  const term = choice([
    sequence(format.symbols.term(tags.beforeText), bare),
    jsonPattern
      ? sequence(format.symbols.term(tags.beforeJson), json.valueOfShapes(others, format.separators))
      : NEVER,
  ]);
  return { term, jsonPattern };
}

export function taggedArguments(
  json: JsonGrammar,
  schemas: Schema[],
  format: CallMarkup,
  tags: Tags,
  path: string,
): { term: Term; patterns: JsonPatterns } {
  const patterns: JsonPatterns = new Map();
  const [shape, ...more] = json.checker.shapes.of(schemas);
  if (!shape) return { term: NEVER, patterns };
  if (more.length > 0 || shape.excluded.length > 0 || keywordValues(shape, "enum").length > 0) {
    throw unsupported(path, " in this model's format, which needs one list of properties at the top.");
  }
  const members = membersOf(shape, json.checker);
  if (!members) return { term: NEVER, patterns };

  const beforeKey = format.symbols.term(tags.beforeKey);
  const afterValue = format.symbols.term(tags.afterValue);
  const entries = members.map(({ key, required, schemas }) => {
    const value = taggedValue(json, schemas, format, tags, path);
    patterns.set(key, value.jsonPattern);
    return { required, term: sequence(beforeKey, text(key), value.term, afterValue) };
  });
  return { term: entriesTerm(shape, entries, NEVER, EMPTY), patterns };
}
