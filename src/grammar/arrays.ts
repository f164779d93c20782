// The arrays of a shape: tuples, lists of a bounded length, and small sets.
import { type Checker, canonicalJson } from "./checker.js";
import { unsupported } from "./refusals.js";
import type { Schema } from "./schema.js";
import { keywordValues, largest, pathOf, type Shape, schemasOfItem, smallest } from "./shape.js";
import { memoize } from "./strings.js";
import { call, choice, EMPTY, jump, NEVER, type Rule, repeat, sequence, type Term } from "./term.js";

/** A set needs a rule for each of its subsets. */
const MAX_SET_VALUES = 10;

interface Syntax {
  comma: Term;
  value(schemas: Schema[]): Term;
  constant(value: unknown): Term;
}

function setValuesOf(shape: Shape, checker: Checker): unknown[] {
  const lists = checker.shapes.of(schemasOfItem(shape, 0)).map((item) => checker.valuesOf(item));
  const values = [...new Map(lists.flat().map((value) => [canonicalJson(value), value])).values()];
  if (
    !lists.includes(undefined) &&
    values.length <= MAX_SET_VALUES &&
    keywordValues(shape, "prefixItems").length === 0
  ) {
    return values;
  }
  const reason = `, except on items from an enum of up to ${MAX_SET_VALUES} values. Use a list for a set.`;
  throw unsupported(pathOf(shape, "uniqueItems"), reason);
}

function setTerm(values: Term[], min: number, max: number, comma: Term): Term {
  const rules = new Map<number, Rule>();
  const after = (used: number, count: number): Rule =>
    memoize(rules, used, () => () => {
      const next = values.flatMap((value, index) =>
        used & (1 << index) ? [] : [sequence(value, jump(after(used | (1 << index), count + 1)))],
      );
      const more = sequence(count > 0 ? comma : EMPTY, choice(next));
      return choice([count < max ? more : NEVER, count >= min ? EMPTY : NEVER]);
    });
  return call(after(0, 0));
}

/** What lies between an array's brackets. */
export function itemsTerm(shape: Shape, checker: Checker, { comma, value, constant }: Syntax): Term {
  const min = largest(shape, "minItems");
  const max = smallest(shape, "maxItems");
  if (max > 1 && keywordValues(shape, "uniqueItems").includes(true)) {
    return setTerm(setValuesOf(shape, checker).map(constant), min, max, comma);
  }
  // The first item has no comma before it, so it is always spelled out.
  const spelled = keywordValues(shape, "prefixItems").reduce(
    (count, items) => Math.max(count, items.length),
    1,
  );
  const from = (index: number): Term => {
    const item = sequence(index > 0 ? comma : EMPTY, value(schemasOfItem(shape, index)));
    if (index === spelled) return repeat(item, Math.max(min - index, 0), max - index);
    const more = sequence(
      item,
      jump(() => from(index + 1)),
    );
    return choice([index < max ? more : NEVER, index >= min ? EMPTY : NEVER]);
  };
  return call(() => from(0));
}
