// Arguments that each stand in their own tags, with strings written bare, as Qwen3-Coder and GLM write them.
import { typeOf } from "../grammar/checker.js";
import { ANYTHING, all, literal, not, somewhere } from "../grammar/condition.js";
import type { JsonGrammar } from "../grammar/json-grammar.js";
import { entriesTerm, membersOf } from "../grammar/objects.js";
import { unsupported } from "../grammar/refusals.js";
import type { JsonType, Schema } from "../grammar/schema.js";
import { given } from "../grammar/shape.js";
import { inUtf8 } from "../grammar/spelling.js";
import { choice, EMPTY, NEVER, oneOfTexts, sequence, type Term, text } from "../grammar/term.js";
import type { CallFormat, Tags } from "./call-format.js";
import { leadingBytes, textOf } from "./symbols.js";

/** For each key, what its value looks like when it is JSON. Null where it is always a string. */
export type JsonLooks = Map<string, RegExp | null>;

const NUMBER = String.raw`-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?$`;
const LOOKS: Partial<Record<JsonType, string>> = {
  object: String.raw`\{`,
  array: String.raw`\[`,
  number: NUMBER,
  integer: NUMBER,
  boolean: "true$|false$",
  null: "null$",
};

/** A string may neither hold its own end nor look like another value that it could be, so it reads back one way. */
function taggedValue(json: JsonGrammar, schemas: Schema[], format: CallFormat, tags: Tags, path: string) {
  const { shapes, strings } = json.checker;
  const written = shapes.of(schemas).map((shape) => json.written(shape));
  const kinds = written.flatMap(({ values, types }) => [...types, ...values.map(typeOf)]);
  const sources = [...new Set(kinds.flatMap((kind) => LOOKS[kind] ?? []))];
  const looks = sources.length > 0 ? new RegExp(`^(?:${sources.join("|")})`) : null;
  const end = textOf(leadingBytes(tags.afterValue));

  const unclear = [
    ...(end ? [somewhere(literal(end, ANYTHING))] : []),
    ...(looks ? [strings.patterns.condition(looks.source, path)] : []),
  ];
  const further = { condition: all(unclear.map(not)), key: `${end} ${looks}` };
  const isClear = (value: unknown) =>
    typeof value === "string" && !looks?.test(value) && !(end && value.includes(end));
  const listed = written.flatMap(({ values }) => values.filter(isClear) as string[]);
  const open = written.filter(({ types }) => types.includes("string"));
  const bare = choice([oneOfTexts(listed), ...open.map(({ shape }) => strings.term(shape, inUtf8, further))]);

  const others = written.map(({ shape }) => ({
    ...shape,
    types: shape.types.filter((type) => type !== "string"),
  }));
  const term = choice([
    sequence(format.symbols.term(tags.beforeText), bare),
    looks
      ? sequence(format.symbols.term(tags.beforeJson), json.valueOfShapes(others, format.separators))
      : NEVER,
  ]);
  return { term, looks };
}

export function taggedArguments(
  json: JsonGrammar,
  schemas: Schema[],
  format: CallFormat,
  tags: Tags,
  path: string,
): { term: Term; looks: JsonLooks } {
  const looks: JsonLooks = new Map();
  const [shape, ...more] = json.checker.shapes.of(schemas);
  if (!shape) return { term: NEVER, looks };
  if (more.length > 0 || shape.excluded.length > 0 || given(shape, "enum").length > 0) {
    throw unsupported(path, " in this model's format, which needs one list of properties at the top.");
  }
  const members = membersOf(shape, json.checker);
  if (!members) return { term: NEVER, looks };

  const [beforeKey, afterValue] = [format.symbols.term(tags.beforeKey), format.symbols.term(tags.afterValue)];
  const entries = members.map(({ key, required, schemas }) => {
    const value = taggedValue(json, schemas, format, tags, path);
    looks.set(key, value.looks);
    return { required, term: sequence(beforeKey, text(key), value.term, afterValue) };
  });
  return { term: entriesTerm(shape, entries, NEVER, EMPTY), looks };
}
