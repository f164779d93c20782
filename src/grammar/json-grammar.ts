// Compiles the JSON schemas of one request into one grammar. Nothing of it outlives the request.
import { stringifyJson } from "../protocol/json.js";
import type { Limits } from "../protocol/limits.js";
import { isRecord } from "../protocol/request-check.js";
import { itemsTerm } from "./arrays.js";
import { automatonTerm } from "./automaton.js";
import { inJsonString, inUtf8 } from "./char-encoding.js";
import { Checker } from "./checker.js";
import { toAutomaton } from "./condition.js";
import { numberTerm } from "./numbers.js";
import { entriesTerm, extrasOf, membersOf } from "./objects.js";
import { keepsType } from "./overlap.js";
import { compileProgram } from "./program.js";
import type { Budget } from "./refusals.js";
import { type JsonType, type Schema, SchemaReader } from "./schema.js";
import { constrains, keywordValues, numberLimitsOf, pathOf, type Shape, Shapes } from "./shape.js";
import { memoize, Strings } from "./strings.js";
import { call, choice, NEVER, oneOfTexts, type Rule, sequence, type Term, text } from "./term.js";

/** The only whitespace outside strings is here, so a model can neither waste tokens on it nor get lost in it. */
export interface Separators {
  comma: string;
  colon: string;
}

export const COMPACT: Separators = { comma: ",", colon: ":" };
export const SPACED: Separators = { comma: ", ", colon: ": " };

const QUOTE = text('"');

export function serialize(value: unknown, separators: Separators): string {
  const { comma, colon } = separators;
  if (Array.isArray(value)) return `[${value.map((item) => serialize(item, separators)).join(comma)}]`;
  if (!isRecord(value)) return stringifyJson(value);
  const entries = Object.keys(value).map(
    (key) => JSON.stringify(key) + colon + serialize(value[key], separators),
  );
  return `{${entries.join(comma)}}`;
}

export class JsonGrammar {
  readonly checker: Checker;
  readonly #reader: SchemaReader;
  readonly #terms = new Map<string, Term>();
  readonly #needed = new Map<Rule, string>();

  constructor(limits: Limits, budget: Budget) {
    this.#reader = new SchemaReader(limits, budget);
    this.checker = new Checker(new Shapes(limits.maxSchemaDepth, budget), new Strings(budget), budget);
  }

  /** `path` is the schema's place in the request, for refusals. With `dropped`, what cannot be enforced is left out. */
  read(json: unknown, path: string, dropped?: ReadonlySet<string>): Schema {
    return this.#reader.read(json, path, dropped);
  }

  /** `term`, with a refusal under `path` if it turns out to match nothing. */
  needed(term: Term, path: string): Term {
    const rule = () => term;
    this.#needed.set(rule, path);
    return call(rule);
  }

  compile(grammar: Term, path: string): Uint8Array {
    return compileProgram(grammar, this.#needed, path);
  }

  /** The JSON of a value that fits all of `schemas`. */
  value(schemas: Schema[], separators: Separators): Term {
    const ids = [...new Set(schemas.map(({ id }) => id))].sort();
    return memoize(this.#terms, separators.comma + separators.colon + ids.join(), () =>
      call(() => this.valueOfShapes(this.checker.shapes.of(schemas), separators)),
    );
  }

  /** Plain text that the pattern matches from end to end. */
  matching(pattern: string, path: string): Term {
    const { strings, budget } = this.checker;
    return automatonTerm(toAutomaton(strings.patterns.wholeCondition(pattern, path), budget, path), inUtf8);
  }

  valueOfShapes(shapes: Shape[], separators: Separators): Term {
    const allowed = shapes.map((shape) => this.allowed(shape));
    const constants = allowed.flatMap(({ values }) => values.map((value) => serialize(value, separators)));
    const terms = allowed.flatMap(({ shape, types }) =>
      types.map((type) => this.#typed(shape, type, separators)),
    );
    return choice(constants.length > 0 ? [...terms, oneOfTexts(constants)] : terms);
  }

  /** What the grammar allows for a shape: single values, and types that have more values than can be listed. */
  allowed(shape: Shape): { shape: Shape; values: unknown[]; types: JsonType[] } {
    this.checker.budget.spend(40 + 20 * shape.parts.length, pathOf(shape, "types"));
    const listed = this.checker.valuesOf(shape);
    if (listed) return { shape, values: listed, types: [] };
    // Any string fits {"properties": ...}, but its author wants an object.
    const meant =
      keywordValues(shape, "types").length > 0 ? [] : shape.types.filter((type) => constrains(shape, type));
    const types = meant.length > 0 ? meant : shape.types;
    const few = [
      ...(types.includes("boolean") ? [true, false] : []),
      ...(types.includes("null") ? [null] : []),
    ];
    const covered = ["boolean", "null", ...(types.includes("number") ? ["integer"] : [])];
    return {
      shape,
      values: few.filter((value) => this.checker.fits(shape, value)),
      types: types.filter((type) => !covered.includes(type) && keepsType(shape, type, this.checker)),
    };
  }

  #typed(shape: Shape, type: JsonType, separators: Separators): Term {
    const { checker } = this;
    if (type === "string") return sequence(QUOTE, checker.strings.term(shape, inJsonString), QUOTE);
    if (type === "object") return sequence(text("{"), this.#entries(shape, separators), text("}"));
    if (type === "array") {
      const items = itemsTerm(shape, checker, {
        comma: text(separators.comma),
        value: (schemas) => this.value(schemas, separators),
        constant: (value) => oneOfTexts([serialize(value, separators)]),
      });
      return sequence(text("["), items, text("]"));
    }
    const limits = numberLimitsOf(shape);
    if (type === "integer") limits.steps.push(1);
    const key = `${limits.min} to ${limits.max} by ${limits.steps}`;
    return memoize(this.#terms, key, () => numberTerm(limits, checker.budget, pathOf(shape, "multipleOf")));
  }

  #entries(shape: Shape, separators: Separators): Term {
    const members = membersOf(shape, this.checker);
    if (!members) return NEVER;
    const entry = (key: Term, schemas: Schema[]) =>
      sequence(key, text(separators.colon), this.value(schemas, separators));
    const entries = members.map(({ key, required, schemas }) => ({
      required,
      term: entry(text(JSON.stringify(key)), schemas),
    }));
    const extras = extrasOf(shape, members, this.checker).map(({ key, schemas }) =>
      entry(sequence(QUOTE, key, QUOTE), schemas),
    );
    return entriesTerm(shape, entries, choice(extras), text(separators.comma));
  }
}
