// Parses Jinja, and mends the places where @huggingface/jinja differs from the Python that templates are written for.
import { randomInt } from "node:crypto";
import { Template } from "@huggingface/jinja";
import strftime from "strftime";
import { orderedObject } from "../protocol/json.js";

interface Node {
  type?: string;
  computed?: boolean;
  property?: Node;
  value?: unknown;
}

const OR_EMPTY = {
  type: "CallExpression",
  callee: { type: "Identifier", value: "default" },
  args: [{ type: "StringLiteral", value: "" }],
};

/** The library's own knows only seven of the codes, and cannot be replaced under its name. */
const STRFTIME = "plateau_strftime_now";

function mend(node: unknown): void {
  if (typeof node !== "object" || node === null) return;
  for (const child of node instanceof Map ? node.values() : Object.values(node)) mend(child);
  const { type, computed, property, value } = node as Node;
  // In Python `table[spec.type]` is undefined when `spec.type` is, and here it throws. Hermes relies on that.
  if (type === "MemberExpression" && computed && property?.type === "MemberExpression") {
    Object.assign(node, { property: { type: "FilterExpression", operand: property, filter: OR_EMPTY } });
  }
  if (type === "Identifier" && value === "strftime_now") Object.assign(node, { value: STRFTIME });
}

/** A copy of the value, with each bigint replaced. */
function withoutBigints(value: unknown, replace: (integer: bigint) => number): unknown {
  if (typeof value === "bigint") return replace(value);
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map((item) => withoutBigints(item, replace));
  return orderedObject(Object.entries(value).map(([key, child]) => [key, withoutBigints(child, replace)]));
}

export type Render = (variables: object) => string;

/** Throws if the source is not Jinja. */
export function parseJinja(source: string): Render {
  const template = new Template(source);
  mend(template.parsed);
  return (variables) => {
    // The library has no big integers. Each is rendered as a number that no text is likely to hold, and then put back.
    const base = 8e15 + randomInt(2 ** 47);
    const digits = new Map<string, string>();
    const standIn = (integer: bigint) => {
      const number = base + digits.size;
      digits.set(String(number), String(integer));
      return number;
    };
    const given = withoutBigints(variables, standIn) as object;
    const text = template.render({ ...given, [STRFTIME]: (format: string) => strftime(format) });
    return digits.size === 0 ? text : text.replace(/8\d{15}/g, (number) => digits.get(number) ?? number);
  };
}
