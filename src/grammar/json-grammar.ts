// Compiles the JSON schemas of one request into one grammar. Nothing of it outlives the request.
import type { Limits } from "../protocol/limits.js";
import { itemsTerm } from "./arrays.js";
import { automatonTerm } from "./automaton.js";
import { inUtf8 } from "./char-encoding.js";
import { Checker } from "./checker.js";
import { toAutomaton } from "./condition.js";
import {
  constantsTerm,
  freeKeyTerm,
  inWrittenOrder,
  keyTerm,
  type Notation,
  separatorTerm,
  stringTerm,
} from "./notation.js";
import { numberTerm } from "./numbers.js";
import { entriesTerm, extrasOf, membersOf } from "./objects.js";
import { keepsType } from "./overlap.js";
import { compileProgram } from "./program.js";
import type { Budget } from "./refusals.js";
import { type JsonType, type Schema, SchemaReader } from "./schema.js";
import { constrains, keywordValues, numberLimitsOf, pathOf, type Shape, Shapes } from "./shape.js";
import { memoize, Strings } from "./strings.js";
import { call, choice, NEVER, type Rule, sequence, type Term, text } from "./term.js";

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

  /** The text of a value that fits all of `schemas`. */
  value(schemas: Schema[], notation: Notation): Term {
    const ids = [...new Set(schemas.map(({ id }) => id))].sort();
    return memoize(this.#terms, JSON.stringify(notation) + ids.join(), () =>
      call(() => this.valueOfShapes(this.checker.shapes.of(schemas), notation)),
    );
  }

  /** Plain text that the pattern matches from end to end. */
  matching(pattern: string, path: string): Term {
    const { strings, budget } = this.checker;
    return automatonTerm(toAutomaton(strings.patterns.wholeCondition(pattern, path), budget, path), inUtf8);
  }

  valueOfShapes(shapes: Shape[], notation: Notation): Term {
    const allowed = shapes.map((shape) => this.allowed(shape));
    const constants = allowed.flatMap(({ values }) => values);
    const terms = allowed.flatMap(({ shape, types }) =>
      types.map((type) => this.#typed(shape, type, notation)),
    );
    return choice(constants.length > 0 ? [...terms, constantsTerm(constants, notation)] : terms);
  }

  /** What the grammar allows for a shape: single values, and types that have more values than can be listed. */
  allowed(shape: Shape): { shape: Shape; values: unknown[]; types: JsonType[] } {
    this.checker.budget.spend(40 + 20 * shape.parts.length, pathOf(shape, "types"));
    const listed = this.checker.valuesOf(shape);
    if (listed) {
      // Each value is spelled, sorted and written into a trie.
      this.checker.budget.spend(20 * listed.length, pathOf(shape, "types"));
      return { shape, values: listed, types: [] };
    }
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

  #typed(shape: Shape, type: JsonType, notation: Notation): Term {
    const { checker } = this;
    if (type === "string") return stringTerm(notation, (encoder) => checker.strings.term(shape, encoder));
    if (type === "object") return sequence(text("{"), this.#entries(shape, notation), text("}"));
    if (type === "array") {
      const items = itemsTerm(shape, checker, {
        comma: separatorTerm(notation, "comma"),
        value: (schemas) => this.value(schemas, notation),
        constant: (value) => constantsTerm([value], notation),
      });
      return sequence(text("["), items, text("]"));
    }
    const limits = numberLimitsOf(shape);
    if (type === "integer") limits.steps.push(1);
    const key = `${limits.min} to ${limits.max} by ${limits.steps}`;
    return memoize(this.#terms, key, () => numberTerm(limits, checker.budget, pathOf(shape, "multipleOf")));
  }

  #entries(shape: Shape, notation: Notation): Term {
    const members = membersOf(shape, this.checker);
    if (!members) return NEVER;
    const entry = (key: Term, schemas: Schema[]) =>
      sequence(key, separatorTerm(notation, "colon"), this.value(schemas, notation));
    const entries = inWrittenOrder(members, notation).map(({ key, required, schemas }) => ({
      required,
      term: entry(keyTerm(key, notation), schemas),
    }));
    const extras = extrasOf(shape, members, this.checker).map(({ key, schemas }) =>
      entry(freeKeyTerm(notation, key), schemas),
    );
    return entriesTerm(shape, entries, choice(extras), separatorTerm(notation, "comma"));
  }
}
