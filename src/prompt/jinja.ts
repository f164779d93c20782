// Parses Jinja, and mends a place where @huggingface/jinja is stricter than the Python that templates are written for.
import { Template } from "@huggingface/jinja";

interface Node {
  type?: string;
  computed?: boolean;
  property?: Node;
}

const OR_EMPTY = {
  type: "CallExpression",
  callee: { type: "Identifier", value: "default" },
  args: [{ type: "StringLiteral", value: "" }],
};

/** In Python `table[spec.type]` is undefined when `spec.type` is, and here it throws. Hermes relies on that. */
function allowMissingKeys(node: unknown): void {
  if (typeof node !== "object" || node === null) return;
  for (const child of node instanceof Map ? node.values() : Object.values(node)) allowMissingKeys(child);
  const { type, computed, property } = node as Node;
  if (type === "MemberExpression" && computed && property?.type === "MemberExpression") {
    Object.assign(node, { property: { type: "FilterExpression", operand: property, filter: OR_EMPTY } });
  }
}

export function parseJinja(source: string): Template {
  const template = new Template(source);
  allowMissingKeys(template.parsed);
  return template;
}
