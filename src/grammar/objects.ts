// The objects of a shape: declared properties in their order, then any others that the schema asks for.
import type { Checker } from "./checker.js";
import { AT_END, all, any, type Condition, literal, not } from "./condition.js";
import { tooLarge, unsupported } from "./refusals.js";
import type { Schema } from "./schema.js";
import { given, largest, MAX_ALTERNATIVES, pathOf, type Shape, smallest } from "./shape.js";
import { inJsonString } from "./spelling.js";
import { call, choice, countUpTo, EMPTY, jump, NEVER, type Rule, sequence, type Term } from "./term.js";

export interface Member {
  key: string;
  required: boolean;
  schemas: Schema[];
}

/** Properties whose keys the model makes up. `key` has no quotes. */
export interface Extra {
  key: Term;
  schemas: Schema[];
}

/** A model should not invent keys beside those that are declared, unless the schema invites it to. */
export function invitesExtras(shape: Shape): boolean {
  if (given(shape, "patternProperties").length + given(shape, "additionalProperties").length > 0) return true;
  return given(shape, "properties").length === 0;
}

/** Null if a required key is not a legal name. */
export function membersOf(shape: Shape, checker: Checker): Member[] | null {
  const names = given(shape, "propertyNames");
  const required = new Set(given(shape, "required").flat());
  const declared = given(shape, "properties").flatMap((properties) => [...properties.keys()]);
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
  if (!invitesExtras(shape)) return [];
  const path = pathOf(shape, "patternProperties");
  const sources = new Set(given(shape, "patternProperties").flatMap((patterns) => [...patterns.keys()]));
  const names = checker.shapes
    .of(given(shape, "propertyNames"))
    .filter((name) => name.types.includes("string") && given(name, "enum").length === 0);
  const unclear = names.find((name) => name.excluded.length > 0)?.excluded[0];
  if (unclear) throw unsupported(unclear.path, " in propertyNames.");

  const onlyPatterns = sources.size > 0 && given(shape, "additionalProperties").length === 0;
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
    return [{ key: choice(names.map((name) => checker.strings.term(name, inJsonString, further))), schemas }];
  });
}

export interface Entry {
  required: boolean;
  term: Term;
}

/** What lies between an object's braces: `entries` in order, then `extra` any number of times. */
export function entriesTerm(shape: Shape, entries: Entry[], extra: Term, comma: Term): Term {
  const [least, most] = [largest(shape, "minProperties"), smallest(shape, "maxProperties")];
  const required = entries.filter((entry) => entry.required).length;
  if (least > most || required > most) return NEVER;
  // Keys that the model makes up may repeat, and would then count once.
  if (least > Math.max(required, 1))
    throw unsupported(pathOf(shape, "minProperties"), ". List the keys as required.");

  // Counted before its comma, so that no comma is written with nothing to follow it.
  const spare = countUpTo(most - required);
  const anExtra: Rule = () => sequence(extra, jump(moreExtras));
  const moreExtras: Rule = () => choice([sequence(spare, comma, jump(anExtra)), EMPTY]);
  // The ways on from each entry: for when nothing is written yet, and for when a comma is due.
  let first: Rule = () => choice([sequence(spare, jump(anExtra)), least > 0 ? NEVER : EMPTY]);
  let later = moreExtras;
  for (const entry of entries.toReversed()) {
    const [nextFirst, nextLater] = [first, later];
    const written: Rule = () => sequence(entry.term, jump(nextLater));
    const ways = (lead: Term, next: Rule) =>
      entry.required
        ? sequence(lead, jump(written))
        : choice([sequence(spare, lead, jump(written)), jump(next)]);
    first = () => ways(EMPTY, nextFirst);
    later = () => ways(comma, nextLater);
  }
  return call(first);
}
