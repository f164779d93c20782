// Evaluates a template's expressions in a scope.
import { filterNamed } from "./filters.js";
import { attributeOf, itemOf, sliceOf } from "./members.js";
import { OPERATORS } from "./operators.js";
import { str } from "./printing.js";
import type { Argument, Call, Expression, Filter, Member } from "./syntax.js";
import { isTrue, itemsOf, type Keywords, NO_KEYWORDS, tuple, type Value } from "./values.js";

/** The whole template has one, and so has each pass of a loop and each call of a macro. */
export class Scope {
  constructor(
    private readonly parent: Scope | null,
    readonly variables = new Map<string, Value>(),
  ) {}

  get(name: string): Value {
    return this.variables.has(name) ? this.variables.get(name) : this.parent?.get(name);
  }
}

function argumentsOf(nodes: Argument[], scope: Scope): [args: Value[], keywords: Keywords] {
  const args: Value[] = [];
  const keywords: [string, Value][] = [];
  for (const node of nodes) {
    if (node.type === "KeywordArgumentExpression")
      keywords.push([node.key.value, evaluate(node.value, scope)]);
    else if (node.type === "SpreadExpression") args.push(...itemsOf(evaluate(node.argument, scope)));
    else if (node.type === "KeywordSpreadExpression") {
      const dict = evaluate(node.argument, scope);
      for (const key of itemsOf(dict)) keywords.push([str(key), itemOf(dict, key)]);
    } else args.push(evaluate(node, scope));
  }
  return [args, keywords.length > 0 ? new Map(keywords) : NO_KEYWORDS];
}

/** `caller` is the body of a {% call %} block. */
export function call({ callee, args: nodes }: Call, scope: Scope, caller?: Value): Value {
  const callable = evaluate(callee, scope);
  if (typeof callable !== "function") {
    const name = callee.type === "MemberExpression" ? callee.property : callee;
    throw new Error(`${name.type === "Identifier" ? name.value : "a value"} cannot be called`);
  }
  const [args, keywords] = argumentsOf(nodes, scope);
  return callable(args, caller ? new Map(keywords).set("caller", caller) : keywords);
}

export function applyFilter(filter: Filter, value: Value, scope: Scope): Value {
  if (filter.type === "Identifier") return filterNamed(filter.value)([value], NO_KEYWORDS);
  const [args, keywords] = argumentsOf(filter.args, scope);
  return filterNamed(filter.callee.value)([value, ...args], keywords);
}

function member({ object, property, computed }: Member, scope: Scope): Value {
  const value = evaluate(object, scope);
  if (property.type === "Identifier" && !computed) return attributeOf(value, property.value);
  if (property.type !== "SliceExpression") return itemOf(value, evaluate(property, scope));
  const { start, stop, step } = property;
  const bound = (node?: Expression) => node && evaluate(node, scope);
  return sliceOf(value, bound(start), bound(stop), bound(step));
}

function binary(sign: string, left: Value, right: Expression, scope: Scope): Value {
  if (sign === "and") return isTrue(left) ? evaluate(right, scope) : left;
  if (sign === "or") return isTrue(left) ? left : evaluate(right, scope);
  return OPERATORS[sign as keyof typeof OPERATORS](left, evaluate(right, scope));
}

const HTML_ESCAPES: Record<string, string> = {
  "&": "&amp;",
  "<": "&lt;",
  ">": "&gt;",
  "'": "&#39;",
  '"': "&#34;",
};

/** Whether the expression is `x | safe`, or a sum with one in it. */
function isSafe(node: Expression): boolean {
  if (node.type === "FilterExpression")
    return node.filter.type === "Identifier" && node.filter.value === "safe";
  return (
    node.type === "BinaryExpression" && node.operator.value === "+" && [node.left, node.right].some(isSafe)
  );
}

/** Even with autoescaping off, Python escapes for HTML what is added to a safe string. Functionary's tools are written so. */
function asSafe(node: Expression, scope: Scope): string {
  const text = str(evaluate(node, scope));
  return isSafe(node) ? text : text.replace(/[&<>'"]/g, (char) => HTML_ESCAPES[char] as string);
}

export function evaluate(node: Expression, scope: Scope): Value {
  switch (node.type) {
    case "Identifier":
      return scope.get(node.value);
    case "StringLiteral":
    case "FloatLiteral":
      return node.value;
    case "IntegerLiteral":
      return BigInt(node.value);
    case "ArrayLiteral":
      return node.value.map((item) => evaluate(item, scope));
    case "TupleLiteral":
      return tuple(...node.value.map((item) => evaluate(item, scope)));
    case "ObjectLiteral":
      return new Map(Array.from(node.value, ([key, item]) => [evaluate(key, scope), evaluate(item, scope)]));
    case "MemberExpression":
      return member(node, scope);
    case "CallExpression":
      return call(node, scope);
    case "FilterExpression":
      return applyFilter(node.filter, evaluate(node.operand, scope), scope);
    case "UnaryExpression":
      if (node.operator.value === "not") return !isTrue(evaluate(node.argument, scope));
      return binary(node.operator.value, 0n, node.argument, scope);
    case "BinaryExpression":
      if (isSafe(node)) return asSafe(node.left, scope) + asSafe(node.right, scope);
      return binary(node.operator.value, evaluate(node.left, scope), node.right, scope);
    case "SelectExpression":
      return isTrue(evaluate(node.test, scope)) ? evaluate(node.lhs, scope) : undefined;
    case "Ternary":
      return evaluate(isTrue(evaluate(node.condition, scope)) ? node.trueExpr : node.falseExpr, scope);
  }
}
