// Runs a template's statements.
import { applyFilter, call, evaluate, Scope } from "./expressions.js";
import { str } from "./printing.js";
import type { Expression, For, Keyword, Name, Statement } from "./syntax.js";
import { type Callable, isTrue, itemsOf, type List, Namespace, tuple, type Value } from "./values.js";

/** Of loops' passes and macros' calls together. Gemma 4's template takes this many for a chat of 3,000 messages. */
const MAX_STEPS = 5_000_000;

type Jump = "Break" | "Continue" | undefined;

function assign(target: Expression, value: Value, scope: Scope): void {
  if (target.type === "Identifier") scope.variables.set(target.value, value);
  else if (target.type === "TupleLiteral") {
    const items = itemsOf(value);
    if (items.length !== target.value.length)
      throw new Error(`${items.length} values cannot be unpacked into ${target.value.length}`);
    for (const [at, part] of target.value.entries()) assign(part, items[at], scope);
  } else {
    const object = target.type === "MemberExpression" && evaluate(target.object, scope);
    if (!(object instanceof Namespace && "property" in target && target.property.type === "Identifier"))
      throw new Error("only a variable or an attribute of a namespace can be set");
    object.attributes[target.property.value] = value;
  }
}

function loopOf(items: List, at: number): Namespace {
  return new Namespace({
    index: BigInt(at + 1),
    index0: BigInt(at),
    revindex: BigInt(items.length - at),
    revindex0: BigInt(items.length - at - 1),
    length: BigInt(items.length),
    first: at === 0,
    last: at === items.length - 1,
    previtem: items[at - 1],
    nextitem: items[at + 1],
  });
}

/** One rendering of one template. */
export class Rendering {
  #text = "";
  #steps = 0;

  /** What the statements write, in a scope of their own. */
  textOf(body: Statement[], parent: Scope): string {
    const outer = this.#text;
    this.#text = "";
    this.#runAll(body, new Scope(parent));
    const inner = this.#text;
    this.#text = outer;
    return inner;
  }

  #runAll(body: Statement[], scope: Scope): Jump {
    for (const statement of body) {
      const jump = this.#run(statement, scope);
      if (jump) return jump;
    }
    return undefined;
  }

  #run(node: Statement, scope: Scope): Jump {
    switch (node.type) {
      case "Break":
      case "Continue":
        return node.type;
      case "If":
        return this.#runAll(isTrue(evaluate(node.test, scope)) ? node.body : node.alternate, scope);
      case "For":
        return this.#loop(node, scope);
      case "Set":
        assign(
          node.assignee,
          node.value ? evaluate(node.value, scope) : this.textOf(node.body, scope),
          scope,
        );
        break;
      case "Macro":
        assign(node.name, this.#macro(node.args, node.body, scope), scope);
        break;
      case "CallStatement":
        this.#write(call(node.call, scope, this.#macro(node.callerArgs ?? [], node.body, scope)));
        break;
      case "FilterStatement":
        this.#write(applyFilter(node.filter, this.textOf(node.body, scope), scope));
        break;
      case "Comment":
        break;
      default:
        this.#write(evaluate(node, scope));
    }
    return undefined;
  }

  #write(value: Value): void {
    this.#text += str(value);
  }

  #step(parent: Scope): Scope {
    if (++this.#steps > MAX_STEPS) throw new Error(`it takes over ${MAX_STEPS} steps, which is the limit`);
    return new Scope(parent);
  }

  #loop({ loopvar, iterable, body, defaultBlock }: For, scope: Scope): Jump {
    const scopeOf = (item: Value) => {
      const inner = this.#step(scope);
      assign(loopvar, item, inner);
      return inner;
    };
    const items =
      iterable.type === "SelectExpression"
        ? itemsOf(evaluate(iterable.lhs, scope)).filter((item) =>
            isTrue(evaluate(iterable.test, scopeOf(item))),
          )
        : itemsOf(evaluate(iterable, scope));
    let ranToItsEnd = false;
    for (const [at, item] of items.entries()) {
      const inner = scopeOf(item);
      inner.variables.set("loop", loopOf(items, at));
      const jump = this.#runAll(body, inner);
      if (jump === "Break") break;
      ranToItsEnd ||= !jump;
    }
    return ranToItsEnd ? undefined : this.#runAll(defaultBlock, new Scope(scope));
  }

  #macro(parameters: (Name | Keyword)[], body: Statement[], scope: Scope): Callable {
    return (args, keywords) => {
      const inner = this.#step(scope);
      const kwargs = new Map<Value, Value>(keywords);
      const take = (name: string, value: Value) => {
        inner.variables.set(name, value);
        kwargs.delete(name);
      };
      if (keywords.has("caller")) take("caller", keywords.get("caller"));
      inner.variables.set("varargs", tuple(...args.slice(parameters.length))).set("kwargs", kwargs);
      for (const [at, node] of parameters.entries()) {
        const name = node.type === "Identifier" ? node.value : node.key.value;
        if (at < args.length) take(name, args[at]);
        else if (keywords.has(name) || node.type === "Identifier") take(name, keywords.get(name));
        else take(name, evaluate(node.value, inner));
      }
      return this.textOf(body, inner);
    };
  }
}
