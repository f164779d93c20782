// The columns that follow the input's. They are shown every result once, to learn their types and count the labels.
import { listOf } from "../parquet/schema.js";
import { errorOf, type RowResult } from "../row.js";
import { type Cell, cellOfJson, textOf } from "../table/cell.js";
import { Column, Names } from "../table/column.js";
import { isDate } from "../table/dates.js";
import { MAX_COLUMNS } from "../table/records.js";
import { type Fields, fieldsOf, wholeAnswerOf } from "./fields.js";
import { confidenceCell, LabelCounts } from "./label-counts.js";
import { fieldsOfSchema, type SchemaField } from "./schema-fields.js";

/** The user's flags of the same names. */
export interface AnswerFlags {
  schema?: Record<string, unknown>;
  choices?: boolean;
  embed?: boolean;
  confidence?: boolean;
  /** Without it, the whole answer is one column. */
  columns?: boolean;
}

interface FieldColumns {
  declared: SchemaField;
  value: Column;
  confidence?: Column;
  labels?: LabelCounts;
}

/** Past the limit on columns, the fields that remain share this one, as a JSON object. */
const OTHER_FIELDS = "other_fields";

/** An answer, its confidence, the other fields and the error. */
export const LEAST_ANSWER_COLUMNS = 4;

function declaredFields({ schema, choices }: AnswerFlags): SchemaField[] {
  if (choices) return [{ name: null, type: "text", isLabel: true }];
  return schema ? fieldsOfSchema(schema) : [];
}

export class AnswerColumns {
  readonly #fields = new Map<string | null, FieldColumns>();
  readonly #names: Names;
  readonly #error: Column;
  readonly #whole: Column | undefined;
  /** As many as keep the whole table within the limit on columns, so that it can be an input. */
  readonly #maxFields: number;
  #others: Column | undefined;

  constructor(
    inputColumns: Column[],
    private readonly flags: AnswerFlags,
  ) {
    // An earlier output can be the next input, and keeps its own answer.
    const inputNames = inputColumns.map(({ name }) => name);
    this.#names = new Names(inputNames);
    this.#error = new Column(this.#names.unused("error"));
    this.#whole = flags.columns ? undefined : new Column(new Names(inputNames).unused("answer"));
    const room = MAX_COLUMNS - inputColumns.length - [OTHER_FIELDS, this.#error].length;
    this.#maxFields = flags.confidence ? Math.floor(room / 2) : room;
    for (const field of declaredFields(flags).slice(0, this.#maxFields)) this.#add(field);
  }

  get all(): Column[] {
    if (this.#whole) return [this.#whole, this.#error];
    // With no schema, and every row failed, the table still has its usual shape.
    if (this.#fields.size === 0) this.#add({ name: null, isLabel: false });
    const columns = [...this.#fields.values()].flatMap(({ value, confidence }) => [value, confidence]);
    return [...columns, this.#others, this.#error].filter((column) => column !== undefined);
  }

  get labels(): LabelCounts[] {
    return [...this.#fields.values()].flatMap(({ labels }) => labels ?? []);
  }

  observe(result: RowResult): void {
    this.#error.observe(cellOfJson(errorOf(result)?.message));
    for (const [name, { cell, confidence }] of this.#fieldsOf(result)) {
      if (!this.#fields.has(name) && this.#fields.size >= this.#maxFields) {
        this.#others ??= new Column(this.#names.unused(OTHER_FIELDS));
        continue;
      }
      const field = this.#fields.get(name) ?? this.#add({ name, isLabel: false });
      if (confidence !== undefined) this.#makeLabel(field);
      if (!field.value.parquet) field.value.observe(cell);
      field.labels?.add(cell?.text ?? "null", confidence);
    }
  }

  /** In the order of `all`. Every result must have been observed. */
  cellsOf(result: RowResult): Cell[] {
    const error = cellOfJson(errorOf(result)?.message);
    if (this.#whole) return [wholeAnswerOf(result), error];
    const fields = this.#fieldsOf(result);
    const cells = [...this.#fields].flatMap(([name, columns]) => {
      const { cell = null, confidence } = fields.get(name) ?? {};
      if (!columns.confidence) return [cell];
      return [cell, confidence === undefined ? null : confidenceCell(confidence)];
    });
    if (!this.#others) return [...cells, error];
    const others = [...fields].filter(([name]) => !this.#fields.has(name));
    const object = Object.fromEntries(others.map(([name, { cell }]) => [name, textOf(cell)]));
    return [...cells, others.length > 0 ? cellOfJson(object) : null, error];
  }

  #fieldsOf(result: RowResult): Fields {
    const fields = fieldsOf(result, this.flags.schema !== undefined);
    for (const [name, { cell }] of fields) {
      if (cell && this.#fields.get(name)?.declared.type === "date" && isDate(cell.text)) cell.type = "date";
    }
    return fields;
  }

  #add(declared: SchemaField): FieldColumns {
    const isVector = declared.name === null && this.flags.embed;
    const name = this.#names.unused(declared.name ?? (isVector ? "embedding" : "answer"));
    const parquet = isVector ? listOf({ type: "FLOAT" }) : undefined;
    const field = { declared, value: new Column(name, parquet, declared.type) };
    this.#fields.set(declared.name, field);
    if (declared.isLabel) this.#makeLabel(field);
    return field;
  }

  #makeLabel(field: FieldColumns): void {
    const { name } = field.value;
    field.labels ??= new LabelCounts(name);
    if (this.flags.confidence)
      field.confidence ??= new Column(this.#names.unused(`${name}_confidence`), undefined, "number");
  }
}
