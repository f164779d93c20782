// The objects of a shape: declared properties in their order, then any others that the schema asks for.
import type { CharEncoder } from "./char-encoding.js";
import type { Checker } from "./checker.js";
import { AT_END, all, any, type Condition, literal, not } from "./condition.js";
import { tooLarge, unsupported } from "./refusals.js";
import type { Schema } from "./schema.js";
import { keywordValues, largest, MAX_ALTERNATIVES, pathOf, type Shape, smallest } from "./shape.js";
import { call, choice, countUpTo, EMPTY, jump, NEVER, type Rule, sequence, type Term } from "./term.js";

export interface Member {
  key: string;
  required: boolean;
  schemas: Schema[];
}

/** Properties whose keys the model makes up. `key` has no quotes. */
export interface Extra {
  key(encoder: CharEncoder): Term;
  schemas: Schema[];
}

/** A model should not invent keys beside those that are declared, unless the schema provides for them. */
function allowsExtras(shape: Shape): boolean {
  if (
    keywordValues(shape, "patternProperties").length + keywordValues(shape, "additionalProperties").length >
    0
  )
    return true;
  return keywordValues(shape, "properties").length === 0;
}

/** Null if a required key is not a legal name. */
export function membersOf(shape: Shape, checker: Checker): Member[] | null {
  const names = keywordValues(shape, "propertyNames");
  const required = new Set(keywordValues(shape, "required").flat());
  const declared = keywordValues(shape, "properties").flatMap((properties) => [...properties.keys()]);
  const listed = checker.shapes.of(names).flatMap((name) => checker.valuesOf(name) ?? []);
  const keys = new Set([...declared, ...listed.filter((name) => typeof name === "string"), ...required]);
  const members = [...keys]
    .filter((key) => checker.admits(names, key))
    .map((key) => ({ key, required: required.has(key), schemas: checker.schemasOfProperty(shape, key) }));
  if (members.length - required.size > MAX_ALTERNATIVES) {
    throw tooLarge(pathOf(shape, "properties"), `has more than ${MAX_ALTERNATIVES} optional properties.`);
  }
  return members.filter((member) => member.required).length === required.size ? members : null;
}

/** One kind for the keys that match no pattern, and one for the keys that match each pattern alone. */
export function extrasOf(shape: Shape, members: Member[], checker: Checker): Extra[] {
  if (!allowsExtras(shape)) return [];
  const path = pathOf(shape, "patternProperties");
  const sources = new Set(
    keywordValues(shape, "patternProperties").flatMap((patterns) => [...patterns.keys()]),
  );
  const names = checker.shapes
    .of(keywordValues(shape, "propertyNames"))
    .filter((name) => name.types.includes("string") && keywordValues(name, "enum").length === 0);
  const unclear = names.find((name) => name.excluded.length > 0)?.excluded[0];
  if (unclear) throw unsupported(unclear.path, " in propertyNames.");

  const onlyPatterns = sources.size > 0 && keywordValues(shape, "additionalProperties").length === 0;
  return [...sources, ...(onlyPatterns ? [] : [undefined])].flatMap((matched) => {
    const schemas = shape.parts.flatMap(
      (part) =>
        (matched !== undefined && part.patternProperties?.get(matched)) || part.additionalProperties || [],
    );
    if (checker.shapes.of(schemas).length === 0) return [];
    const conditions: Condition[] = [...sources].map((source) => {
      const condition = checker.strings.patterns.condition(source, path);
      return source === matched ? condition : not(condition);
    });
    if (members.length > 0) conditions.push(not(any(members.map(({ key }) => literal(key, AT_END)))));
    const key = JSON.stringify([matched, [...sources], members.map((member) => member.key)]);
    const further = conditions.length > 0 ? { condition: all(conditions), key } : undefined;
    const keyIn = (encoder: CharEncoder) =>
      choice(names.map((name) => checker.strings.term(name, encoder, further)));
    return [{ key: keyIn, schemas }];
  });
}

export interface Entry {
  required: boolean;
  term: Term;
}

/** What lies between an object's braces: `entries` in order, then `extra` any number of times. */
export function entriesTerm(shape: Shape, entries: Entry[], extra: Term, comma: Term): Term {
  const min = largest(shape, "minProperties");
  const max = smallest(shape, "maxProperties");
  const required = entries.filter((entry) => entry.required).length;
  if (min > max || required > max) return NEVER;
  // Keys that the model makes up may repeat, and would then count once.
  if (min > Math.max(required, 1))
    throw unsupported(pathOf(shape, "minProperties"), ". List the keys as required.");

  // Counted before its comma, so that no comma is written with nothing to follow it.
  const spare = countUpTo(max - required);
  const anExtra: Rule = () => sequence(extra, jump(moreExtras));
  const moreExtras: Rule = () => choice([sequence(spare, comma, jump(anExtra)), EMPTY]);
  // Each entry gets two rules, built from the last entry backwards: `first` for when no entry has been written
  // yet, and `later` for when a comma must come before it.
  let first: Rule = () => choice([sequence(spare, jump(anExtra)), min > 0 ? NEVER : EMPTY]);
  let later = moreExtras;
  for (const entry of entries.toReversed()) {
    const nextFirst = first;
    const nextLater = later;
    const written: Rule = () => sequence(entry.term, jump(nextLater));
    const alternatives = (lead: Term, next: Rule) =>
      entry.required
        ? sequence(lead, jump(written))
        : choice([sequence(spare, lead, jump(written)), jump(next)]);
    first = () => alternatives(EMPTY, nextFirst);
    later = () => alternatives(comma, nextLater);
  }
  return call(first);
}
