// Finds the places in an answer where its schema left the model a choice among listed values: enums and booleans.
import { JsonGrammar } from "../grammar/json-grammar.js";
import { COMPACT, serialize } from "../grammar/notation.js";
import { Budget } from "../grammar/refusals.js";
import { keywordValues, type Shape, schemasOfItem } from "../grammar/shape.js";
import { parseJson } from "../protocol/json.js";
import type { Limits } from "../protocol/limits.js";
import { defineTask, type Effort } from "../system/side-thread.js";

export interface Decision {
  /** The value's JSON Pointer. */
  pointer: string;
  /** Where the value stands in the answer. */
  start: number;
  end: number;
  /** Each allowed value: as the answer would spell it, and as a key of the reply. */
  options: { text: string; key: string }[];
}

/** A string, a bracket, or any other value. Commas and colons tell nothing more, and an unfinished string ends the walk. */
const TOKEN = /[,:]?("[^"\\]*(?:\\.[^"\\]*)*"|[[\]{}]|[^[\]{},:"]+)/y;

/** Walks an answer that the schema's grammar wrote, so it is compact and valid as far as it goes. */
class Walk {
  readonly decisions: Decision[] = [];
  #position = 0;

  constructor(
    private readonly answer: string,
    private readonly json: JsonGrammar,
  ) {}

  next(): string | undefined {
    TOKEN.lastIndex = this.#position;
    const token = TOKEN.exec(this.answer)?.[1];
    this.#position = token === undefined ? this.answer.length + 1 : TOKEN.lastIndex;
    return token;
  }

  /** `first` is the token that has just been read. Gives the value, if it is one of a list. */
  value(first: string, shapes: Shape[], pointer: string): { chosen: unknown } | undefined {
    const start = this.#position - first.length;
    const allowed = shapes.map((shape) => this.json.allowed(shape));
    const isListed = allowed.every(({ types }) => types.length === 0);
    if (first === "{") this.#object(isListed ? [] : shapes, pointer);
    if (first === "[") this.#array(isListed ? [] : shapes, pointer);
    if (!isListed) return undefined;

    const values = new Map(
      allowed.flatMap(({ values }) => values.map((each) => [serialize(each, COMPACT), each])),
    );
    const written = this.answer.slice(start, this.#position);
    if (!values.has(written) || (values.size === 1 && written === "null")) return undefined;
    const options = [...values].map(([text, value]) => ({
      text,
      key: typeof value === "string" ? value : text,
    }));
    this.decisions.push({ pointer, start, end: this.#position, options });
    return { chosen: values.get(written) };
  }

  /** Each property narrows the branches of a union to those that could have been written so far. */
  #object(all: Shape[], pointer: string): void {
    const { checker } = this.json;
    let shapes = all.filter(({ types }) => types.includes("object"));
    for (let token = this.next(); token !== undefined && token !== "}"; token = this.next()) {
      const key: string = JSON.parse(token);
      const declaring = shapes.filter((shape) =>
        keywordValues(shape, "properties").some((named) => named.has(key)),
      );
      if (declaring.length > 0) shapes = declaring;
      const inner = shapes.flatMap((shape) => checker.shapes.of(checker.schemasOfProperty(shape, key)));
      const first = this.next();
      const listed =
        first && this.value(first, inner, `${pointer}/${key.replaceAll("~", "~0").replaceAll("/", "~1")}`);
      if (listed)
        shapes = shapes.filter((shape) =>
          checker.admits(checker.schemasOfProperty(shape, key), listed.chosen),
        );
    }
  }

  #array(all: Shape[], pointer: string): void {
    const shapes = all.filter(({ types }) => types.includes("array"));
    for (
      let index = 0, token = this.next();
      token !== undefined && token !== "]";
      index++, token = this.next()
    ) {
      const inner = shapes.flatMap((shape) => this.json.checker.shapes.of(schemasOfItem(shape, index)));
      this.value(token, inner, `${pointer}/${index}`);
    }
  }
}

/** In the answer's order. One that was cut short gives those of its values that are whole. */
export function findDecisions(
  given: { schemaJson: string; path: string; answer: string; limits: Limits },
  effort: Effort,
): Decision[] {
  const json = new JsonGrammar(given.limits, new Budget(effort));
  const shapes = json.checker.shapes.of([json.read(parseJson(given.schemaJson), given.path)]);
  const walk = new Walk(given.answer, json);
  const first = walk.next();
  if (first) walk.value(first, shapes, "");
  return walk.decisions;
}

export const findDecisionsAside = defineTask(import.meta.url, findDecisions);
