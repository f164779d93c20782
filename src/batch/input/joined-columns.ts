// The columns of several inputs as those of one table. Columns of the same name are one, in whatever order they come.
import { isDeepStrictEqual } from "node:util";
import type { Cell } from "../table/cell.js";
import { Column } from "../table/column.js";
import type { Records } from "../table/records.js";
import { fold } from "../table/template.js";

export class JoinedColumns {
  readonly all: Column[] = [];

  /** Returns a function that puts a record's cells in their places, and shows each to its column. */
  add({ columns, parquet }: Pick<Records, "columns" | "parquet">): (cells: (Cell | undefined)[]) => Cell[] {
    const free = new Map(this.all.entries());
    const places = columns.map((name, at) => {
      const elements = parquet?.columns[at];
      const find = (same: (other: string) => boolean) => [...free].find(([, other]) => same(other.name));
      const [place, column] =
        find((other) => other === name) ?? find((other) => fold(other) === fold(name)) ?? [];
      if (place === undefined || !column) return this.all.push(new Column(name, elements)) - 1;
      free.delete(place);
      if (!isDeepStrictEqual(column.parquet, elements)) column.parquet = undefined;
      return place;
    });
    return (cells) => {
      const placed: Cell[] = this.all.map(() => null);
      for (const [at, place] of places.entries()) {
        placed[place] = cells[at] ?? null;
        this.all[place]?.observe(cells[at]);
      }
      return placed;
    };
  }
}
