// Jinja as transformers runs it. Templates print Python's values and call Python's methods, and a model knows only the
// text that those give. @huggingface/jinja evaluates in JavaScript's way, so only its parser is used.
//
// Python stops at a few things that are let through here, since a caller's tools can cause them: an attribute of
// undefined is undefined, undefined in JSON is null, and + joins a string to a number or a list.
import strftime from "strftime";
import { Scope } from "./expressions.js";
import { str } from "./printing.js";
import { Rendering } from "./rendering.js";
import { parseTemplate } from "./syntax.js";
import {
  asNumber,
  asString,
  type Callable,
  fromJson,
  itemsOf,
  type Keywords,
  type List,
  Namespace,
  type Value,
} from "./values.js";

/** As in Jinja's sandbox. */
const MAX_RANGE = 100_000;

const range: Callable = (args) => {
  const [start = 0, stop = 0, step = 1] = (args.length === 1 ? [0n, ...args] : args).map(asNumber);
  const length = Math.ceil((stop - start) / step);
  if (!(length <= MAX_RANGE)) throw new Error(`a range has over ${MAX_RANGE} items, which is the limit`);
  return Array.from({ length }, (_, at) => BigInt(start + at * step));
};

function dict([first]: List, keywords: Keywords): Map<Value, Value> {
  const pairs = first instanceof Map ? first : (itemsOf(first).map(itemsOf) as [Value, Value][]);
  return new Map([...pairs, ...keywords]);
}

const GLOBALS: Record<string, Value> = {
  ...{ true: true, false: false, none: null, True: true, False: false, None: null },
  dict,
  range,
  namespace: (args, keywords) =>
    new Namespace(Object.assign(Object.create(null), Object.fromEntries(dict(args, keywords)))),
  raise_exception: ([message]) => {
    throw new Error(str(message));
  },
};

/** `variables` are JSON values. `now` is the time that `strftime_now` prints. */
export type Render = (variables: object, now: Date) => string;

/** Throws if the source is not Jinja. */
export function compileTemplate(source: string): Render {
  const body = parseTemplate(source);
  return (variables, now) => {
    const given = fromJson(variables) as Map<string, Value>;
    const strftime_now: Callable = ([format]) => strftime(asString(format), now);
    const globals = new Map([...given, ...Object.entries({ ...GLOBALS, strftime_now })]);
    return new Rendering().textOf(body, new Scope(null, globals));
  };
}
