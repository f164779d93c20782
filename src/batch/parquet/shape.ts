// A column's schema as a tree of lists, structs and leaves, with the levels that Dremel's encoding gives each part.
// The layouts of older writers follow the rules for backward compatibility in Parquet's LogicalTypes.md.
import type { SchemaElement, SchemaTree } from "hyparquet";
import { distinctNames } from "../table/column.js";
import type { ArrowField } from "../table/parquet-type.js";
import { unreadable } from "../table/records.js";
import type { Conversion } from "./conversion.js";
import { conversionOf } from "./leaf.js";
import { MAX_DEPTH } from "./limits.js";

interface Part {
  element: SchemaElement;
  arrow: ArrowField | undefined;
  isOptional: boolean;
  /** The definition level from which it is not null. A list has items from one level higher. */
  definition: number;
  /** The leaves inside it, in the file's order. */
  leaves: Leaf[];
}

export interface Leaf extends Part {
  kind: "leaf";
  /** Its place among the column's leaves. */
  index: number;
  /** From the column down to the leaf. */
  path: SchemaTree[];
  conversion: Conversion<unknown>;
}

export interface List extends Part {
  kind: "list";
  /** The repetition level of each item after the first. */
  repetition: number;
  item: Shape;
  /** A map is a list of structs with two fields. */
  entry?: { key: Shape; value: Shape };
}

export interface Struct extends Part {
  kind: "struct";
  fields: { name: string; shape: Shape }[];
}

export type Shape = Leaf | List | Struct;

/** Where a node of the schema lies: its ancestors and itself, and the levels that its ancestors have reached. */
interface Place {
  path: SchemaTree[];
  arrow: ArrowField | undefined;
  definition: number;
  repetition: number;
}

/** A schema lists its elements depth first. This reads the tree that starts at one of them. */
export function treeAt(elements: SchemaElement[], start: number, depth = 0): SchemaTree {
  if (depth > MAX_DEPTH) throw unreadable(`The Parquet file's schema is over ${MAX_DEPTH} levels deep.`);
  const element = elements[start];
  if (element?.name === undefined || !(element.type || element.num_children))
    throw new Error("a column has no name or type");
  const tree: SchemaTree = { element, children: [], count: 1, path: [] };
  while (tree.children.length < (element.num_children ?? 0)) {
    const child = treeAt(elements, start + tree.count, depth + 1);
    tree.children.push(child);
    tree.count += child.count;
  }
  return tree;
}

const isRepeated = (tree: SchemaTree | undefined) => tree?.element.repetition_type === "REPEATED";

/** In the standard layout of a list, the repeated group only wraps the item. In older ones it is the item. */
function wrapsItem({ element, children }: SchemaTree, list: SchemaElement): boolean {
  const isItem = element.name === "array" || element.name === `${list.name}_tuple`;
  return list.converted_type === "LIST" && children.length === 1 && !isRepeated(children[0]) && !isItem;
}

export function shapeOf(elements: SchemaElement[], arrow?: ArrowField): Shape {
  let leafCount = 0;

  function fieldAt(tree: SchemaTree, parent: Place, arrow: ArrowField | undefined): Shape {
    const place = { ...parent, path: [...parent.path, tree], arrow };
    if (isRepeated(tree)) return listAt(tree, place, tree.element, false);
    const isOptional = tree.element.repetition_type !== "REQUIRED";
    return valueAt(tree, { ...place, definition: place.definition + Number(isOptional) }, isOptional);
  }

  function listAt(repeated: SchemaTree, place: Place, element: SchemaElement, isOptional: boolean): List {
    const { path, arrow, definition } = place;
    const repetition = place.repetition + 1;
    const inner = { path, arrow: arrow?.children?.[0], definition: definition + 1, repetition };
    const isOwnList = element === repeated.element;
    const item =
      !isOwnList && wrapsItem(repeated, element)
        ? fieldAt(repeated.children[0] as SchemaTree, inner, inner.arrow)
        : valueAt(repeated, inner, false);
    const isMap = !isOwnList && element.converted_type !== "LIST" && item.kind === "struct";
    const [key, value, extra] = isMap ? item.fields.map(({ shape }) => shape) : [];
    const entry = key && value && !extra ? { key, value } : undefined;
    return {
      kind: "list",
      element,
      arrow,
      isOptional,
      definition,
      leaves: item.leaves,
      repetition,
      item,
      entry,
    };
  }

  function valueAt({ element, children }: SchemaTree, place: Place, isOptional: boolean): Shape {
    const { path, arrow, definition } = place;
    const part = { element, arrow, isOptional, definition };
    const [first] = children;
    if (!first) {
      const conversion = conversionOf(element, arrow);
      const leaf: Leaf = { kind: "leaf", ...part, leaves: [], index: leafCount++, path, conversion };
      leaf.leaves.push(leaf);
      return leaf;
    }
    if (/^(LIST|MAP)/.test(element.converted_type ?? "") && children.length === 1 && isRepeated(first))
      return listAt(first, { ...place, path: [...path, first] }, element, isOptional);
    const names = distinctNames(children.map((child) => child.element));
    const fields = children.map((child, at) => ({
      name: names[at] as string,
      shape: fieldAt(child, place, arrow?.children?.[at]),
    }));
    return { kind: "struct", ...part, leaves: fields.flatMap(({ shape }) => shape.leaves), fields };
  }

  return fieldAt(treeAt(elements, 0), { path: [], arrow, definition: 0, repetition: 0 }, arrow);
}
