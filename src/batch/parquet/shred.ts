// Takes a column's cells apart into the entries of its leaves, in Dremel's encoding. It is the reverse of assemble.ts.
import { parseJson } from "../../protocol/json.js";
import { exactText } from "./conversion.js";
import type { List, Shape, Struct } from "./shape.js";

/** One leaf's entries. The value of a null, or of an empty list, is null. */
export interface Entries {
  values: unknown[];
  definitionLevels: number[];
  repetitionLevels: number[];
}

/** A map with distinct keys is a JSON object. */
function itemsOf({ item }: List, value: unknown): unknown[] {
  if (Array.isArray(value)) return value;
  const [keyName = "", valueName = ""] = (item as Struct).fields.map(({ name }) => name);
  return Object.entries(value as object).map(([key, value]) => ({ [keyName]: key, [valueName]: value }));
}

/** `texts` are those of the cells, with null for an empty one. */
export function shred(column: Shape, texts: Iterable<string | null>): Entries[] {
  const all = column.leaves.map((): Entries => ({ values: [], definitionLevels: [], repetitionLevels: [] }));

  function add({ leaves }: Shape, stored: unknown, definition: number, repetition: number): void {
    for (const { index } of leaves) {
      const { values, definitionLevels, repetitionLevels } = all[index] as Entries;
      values.push(stored);
      definitionLevels.push(definition);
      repetitionLevels.push(repetition);
    }
  }

  function visit(shape: Shape, value: unknown, repetition: number): void {
    const { definition } = shape;
    if (value === null) add(shape, null, definition - Number(shape.isOptional), repetition);
    else if (shape.kind === "leaf")
      add(shape, shape.conversion.fromText(exactText(value)), definition, repetition);
    else if (shape.kind === "struct")
      for (const field of shape.fields)
        visit(field.shape, Reflect.get(value as object, field.name), repetition);
    else {
      const items = itemsOf(shape, value);
      if (items.length === 0) add(shape, null, definition, repetition);
      for (const [at, item] of items.entries())
        visit(shape.item, item, at === 0 ? repetition : shape.repetition);
    }
  }

  for (const text of texts)
    visit(column, text === null || column.kind === "leaf" ? text : parseJson(text), 0);
  return all;
}
