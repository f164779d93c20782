// Arguments that are listed one by one: as Python's keywords, or each in its own tags with strings written bare.
import { inUtf8 } from "../grammar/char-encoding.js";
import { typeOf } from "../grammar/checker.js";
import { ANYTHING, all, literal, not, somewhere } from "../grammar/condition.js";
import type { JsonGrammar } from "../grammar/json-grammar.js";
import { inWrittenOrder } from "../grammar/notation.js";
import { entriesTerm, type Member, membersOf } from "../grammar/objects.js";
import { unsupported } from "../grammar/refusals.js";
import type { JsonType, Schema } from "../grammar/schema.js";
import { keywordValues } from "../grammar/shape.js";
import { choice, EMPTY, NEVER, oneOfTexts, sequence, type Term, text } from "../grammar/term.js";
import type { CallMarkup, Tags } from "./call-format.js";
import { leadingBytes, textOf } from "./symbols.js";

/** For each key, a pattern that tells a JSON value from a bare string. Null where there is nothing to tell apart. */
export type JsonPatterns = Map<string, RegExp | null>;

type Allowed = ReturnType<JsonGrammar["allowed"]>[];

const NUMBER = String.raw`-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?$`;
const JSON_PATTERNS: Partial<Record<JsonType, string>> = {
  object: String.raw`\{`,
  array: String.raw`\[`,
  number: NUMBER,
  integer: NUMBER,
  boolean: "true$|false$",
  null: "null$",
};
const PYTHON_PATTERNS = { ...JSON_PATTERNS, boolean: "[Tt]rue$|[Ff]alse$", null: "null$|None$" };

const startPattern = (sources: string[]) =>
  sources.length > 0 ? new RegExp(`^(?:${[...new Set(sources)].join("|")})`) : null;

/** The allowed strings that neither contain the mark `end` nor match `excluded`. So parsing is unambiguous. */
function bareStrings(
  json: JsonGrammar,
  allowed: Allowed,
  end: string,
  excluded: RegExp | null,
  path: string,
): Term {
  const { strings } = json.checker;
  const endText = textOf(leadingBytes(end));
  const ambiguous = [
    ...(endText ? [somewhere(literal(endText, ANYTHING))] : []),
    ...(excluded ? [strings.patterns.condition(excluded.source, path)] : []),
  ];
  const extra = { condition: all(ambiguous.map(not)), key: `${endText} ${excluded}` };
  const isUnambiguous = (value: unknown) =>
    typeof value === "string" && !excluded?.test(value) && !(endText && value.includes(endText));
  const listed = allowed.flatMap(({ values }) => values.filter(isUnambiguous) as string[]);
  const open = allowed.filter(({ types }) => types.includes("string"));
  return choice([oneOfTexts(listed), ...open.map(({ shape }) => strings.term(shape, inUtf8, extra))]);
}

function taggedArgument(
  json: JsonGrammar,
  { key, schemas }: Member,
  format: CallMarkup,
  tags: Tags,
  path: string,
) {
  const { symbols, notation } = format;
  const { verbatim } = tags;
  const allowed = json.checker.shapes.of(schemas).map((shape) => json.allowed(shape));
  const kinds = allowed.flatMap(({ values, types }) => [...types, ...values.map(typeOf)]);
  const sources = kinds.flatMap((kind) => (notation.python ? PYTHON_PATTERNS : JSON_PATTERNS)[kind] ?? []);
  const jsonPattern = startPattern(sources);

  const opens = verbatim ? [textOf(leadingBytes(verbatim.open)).replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")] : [];
  const bare = bareStrings(
    json,
    allowed,
    tags.afterValue,
    startPattern([...sources, ...opens.filter(Boolean)]),
    path,
  );
  const wrapped = verbatim
    ? sequence(
        symbols.term(verbatim.open),
        bareStrings(json, allowed, verbatim.close, null, path),
        symbols.term(verbatim.close),
      )
    : NEVER;
  const others = allowed.map(({ shape }) => ({
    ...shape,
    types: shape.types.filter((type) => type !== "string"),
  }));
  const value = choice([
    sequence(symbols.term(tags.beforeText), choice([bare, wrapped])),
    jsonPattern ? sequence(symbols.term(tags.beforeJson), json.valueOfShapes(others, notation)) : NEVER,
  ]);
  return {
    term: sequence(symbols.term(tags.beforeKey), text(key), value, symbols.term(tags.afterValue)),
    jsonPattern,
  };
}

export function listedArguments(
  json: JsonGrammar,
  schemas: Schema[],
  format: CallMarkup,
  path: string,
): { term: Term; patterns: JsonPatterns } {
  const { style, notation } = format;
  const patterns: JsonPatterns = new Map();
  const [shape, ...more] = json.checker.shapes.of(schemas);
  if (!shape) return { term: NEVER, patterns };
  if (more.length > 0 || shape.excluded.length > 0 || keywordValues(shape, "enum").length > 0) {
    throw unsupported(path, " in this model's format, which needs one list of properties at the top.");
  }
  const members = membersOf(shape, json.checker);
  if (!members) return { term: NEVER, patterns };

  const entries = inWrittenOrder(members, notation).map((member) => {
    const { term, jsonPattern } =
      typeof style === "object"
        ? taggedArgument(json, member, format, style, path)
        : { term: sequence(text(`${member.key}=`), json.value(member.schemas, notation)), jsonPattern: null };
    patterns.set(member.key, jsonPattern);
    return { required: member.required, term };
  });
  return {
    term: entriesTerm(shape, entries, NEVER, style === "keywords" ? text(notation.comma) : EMPTY),
    patterns,
  };
}
