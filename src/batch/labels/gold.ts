// Reads the right answers of --gold out of the input's rows, as the first pass goes over them.
import { quote, shorten } from "../../protocol/request-check.js";
import type { InputEntry } from "../input/record-entries.js";
import { promptTextOf, textOf } from "../table/cell.js";
import { findColumn, fold } from "../table/template.js";
import { count, quotedList } from "../table/wording.js";
import { foldText, type LabelSet } from "./label-set.js";

const MAX_NAMED_CELLS = 8;
/** Of a row's text, for the report's list of mistakes. */
const MAX_TEXT_CHARACTERS = 400;

/** A row that has some gold. It waits in a file until the answers are in. */
export interface GoldRow {
  id: string;
  text: string;
  /** For each of `Gold.columns`, the index of the right label. */
  labels: (number | null)[];
}

/** The column of each question that has gold. Each of `flags` is COLUMN or NAME=COLUMN. */
export function goldColumnsOf(flags: string[], names: string[]): Map<string, string> {
  return new Map(
    flags.map((flag) => {
      const named = names.find((name) => flag.startsWith(`${name}=`));
      if (named !== undefined) return [named, flag.slice(named.length + 1)];
      const implied = names.length === 1 ? names[0] : names.find((name) => fold(name) === fold(flag));
      if (implied !== undefined) return [implied, flag];
      throw new Error(`--gold ${flag} must be NAME=COLUMN, where NAME is one of ${quotedList(names)}.`);
    }),
  );
}

/** One question's gold, and the cells of it that cannot be scored. */
export class GoldColumn {
  isFound = false;
  scoredCells = 0;
  exampleCells = 0;
  unknownCells = 0;
  /** The first few texts that are no label, with the row that first has each. */
  readonly #unknown = new Map<string, string>();

  constructor(
    readonly set: LabelSet,
    readonly name: string,
  ) {}

  labelOf(text: string, rowId: string, isExample: boolean): number | null {
    if (text.trim() === "") return null;
    const label = this.set.find(text);
    if (label === undefined) {
      this.unknownCells++;
      const short = shorten(text);
      if (this.#unknown.size < MAX_NAMED_CELLS && !this.#unknown.has(short)) this.#unknown.set(short, rowId);
    } else if (isExample) this.exampleCells++;
    else this.scoredCells++;
    return isExample ? null : (label ?? null);
  }

  get notices(): string[] {
    const unknown = [...this.#unknown]
      .map(([text, rowId]) => `${quote(text)} (${shorten(rowId)})`)
      .join(", ");
    const notices: string[] = [];
    if (this.unknownCells > 0)
      notices.push(
        `Gold cells that are no label, and are not scored: ${count(this.unknownCells)}, such as ${unknown}.`,
      );
    if (this.exampleCells > 0)
      notices.push(`Gold rows that are also examples, and are not scored: ${count(this.exampleCells)}.`);
    return notices;
  }
}

export class Gold {
  readonly columns: GoldColumn[];
  /** The folded state of every example. The model sees those of all questions. */
  readonly #examples: Set<string>;

  /** `fields` are those of the prompt. */
  constructor(
    sets: LabelSet[],
    columnNames: Map<string, string>,
    private readonly fields: string[],
  ) {
    this.columns = sets.flatMap((set) => {
      const name = columnNames.get(set.name);
      return name === undefined ? [] : new GoldColumn(set, name);
    });
    const examples = sets.flatMap<{ state: unknown }>(({ question }) => question.examples ?? []);
    this.#examples = new Set(
      examples.flatMap(({ state }) => (typeof state === "string" ? foldText(state) : [])),
    );
  }

  /** For one input, with these columns. It may lack the gold, if another input has it. */
  readerFor(header: string[]): (entry: InputEntry) => GoldRow | null {
    const fieldPlaces = this.fields.map((field) => findColumn(header, field));
    const places = this.columns.map((column) => {
      const place = findColumn(header, column.name);
      if (place >= 0 && fieldPlaces.includes(place))
        throw new Error(`The prompt shows the model the gold column ${quote(column.name)}. Take it out.`);
      column.isFound ||= place >= 0;
      return place;
    });
    return ({ cells, custom_id, text = "" }) => {
      const texts = places.map((place) => textOf(cells[place]));
      if (texts.every((each) => each === "")) return null;
      // An example in the questions' file may have a row's bare text, without the template around it.
      const states = [text, ...fieldPlaces.map((place) => promptTextOf(cells[place]))];
      const isExample = states.some((state) => this.#examples.has(foldText(state)));
      const id = custom_id ?? "";
      return {
        id: shorten(id),
        text: text.length > MAX_TEXT_CHARACTERS ? `${text.slice(0, MAX_TEXT_CHARACTERS)}...` : text,
        labels: this.columns.map((column, at) => column.labelOf(texts[at] ?? "", id, isExample)),
      };
    };
  }

  /** Once every input is read: refuses gold that could only have been meant otherwise. */
  check(header: string[]): void {
    for (const { name, set, isFound, scoredCells, exampleCells, unknownCells, notices } of this.columns) {
      if (!isFound)
        throw new Error(`--gold: No column is named ${quote(name)}. The columns are: ${quotedList(header)}.`);
      if (unknownCells > 0 && scoredCells + exampleCells === 0)
        throw new Error(`--gold ${name}: ${notices[0]} No cell has one of ${quotedList(set.labels)}.`);
    }
  }
}
