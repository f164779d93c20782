// Enforces oneOf and not by proving disjointness: no value that the grammar allows for a shape may fit a schema
// that the shape excludes. Where there is no such proof, the schema is refused.
import { type Checker, typeOf } from "./checker.js";
import { extrasOf, membersOf } from "./objects.js";
import { unsupported } from "./refusals.js";
import type { JsonType, Schema } from "./schema.js";
import { constrains, keywordValues, type Shape } from "./shape.js";

function shareNoValue(some: Schema[], others: Schema[], checker: Checker): boolean {
  const apart = (a: Shape, b: Shape) => {
    const values = keywordValues(a, "enum")[0] ?? keywordValues(b, "enum")[0];
    if (!values) return !a.types.some((type) => b.types.includes(type));
    return !values.some((value) => checker.fitsParts(b, value) && checker.fitsParts(a, value));
  };
  const theirs = checker.shapes.of(others);
  return checker.shapes.of(some).every((a) => theirs.every((b) => apart(a, b)));
}

/** A test of whether some property tells the objects written for `shape` from those of another. */
function tellsObjectsApart(shape: Shape, checker: Checker): (other: Shape) => boolean {
  const members = membersOf(shape, checker) ?? [];
  const byKey = new Map(members.map((member) => [member.key, member]));
  const closed = extrasOf(shape, members, checker).length === 0;
  const required = keywordValues(shape, "required").flat();
  return (other) =>
    [...keywordValues(other, "required").flat(), ...required].some((key) => {
      const member = byKey.get(key);
      return member ? shareNoValue(member.schemas, checker.schemasOfProperty(other, key), checker) : closed;
    });
}

/** False if the shape excludes the whole type. Throws if it excludes only a part, or might. */
export function keepsType(shape: Shape, type: JsonType, checker: Checker): boolean {
  if (shape.excluded.length === 0) return true;
  const written: JsonType[] = type === "number" ? ["number", "integer"] : [type];
  const toldApart = type === "object" ? tellsObjectsApart(shape, checker) : () => false;
  let unclear: string | undefined;
  for (const { schemas, path } of shape.excluded) {
    for (const other of schemas.flatMap((schema) => checker.shapes.of([schema]))) {
      if (!written.some((kind) => other.types.includes(kind))) continue;
      const values = keywordValues(other, "enum")[0];
      const isOurs = (value: unknown) => written.includes(typeOf(value)) && checker.fitsParts(shape, value);
      if (values ? !values.some(isOurs) : toldApart(other)) continue;
      if (!values && other.types.includes(type) && other.excluded.length === 0 && !constrains(other, type)) {
        return false;
      }
      unclear ??= path;
    }
  }
  if (!unclear) return true;
  const fix =
    ", because a value could fit two branches. Use anyOf, or give each a property with its own const.";
  throw unsupported(unclear, unclear.endsWith(".oneOf") ? fix : "");
}
