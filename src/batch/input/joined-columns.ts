// The columns of several inputs as those of one table. Columns of the same name are one, in whatever order they come.
import type { Cell } from "../table/cell.js";
import { Column } from "../table/column.js";
import type { Records } from "../table/records.js";
import { fold } from "../table/template.js";

type Placed = { place: number; column: Column };

export class JoinedColumns {
  readonly all: Column[] = [];

  /** Returns a function that puts a record's cells in their places, and shows each to its column. */
  add({ columns, parquet }: Pick<Records, "columns" | "parquet">): (cells: (Cell | undefined)[]) => Cell[] {
    const free = this.#byFoldedName();
    const places = columns.map((name, at) => {
      const type = parquet?.columns[at];
      const alike = free.get(fold(name)) ?? [];
      const exact = alike.findIndex(({ column }) => column.name === name);
      const [match] = alike.splice(Math.max(0, exact), 1);
      match?.column.join(type);
      return match?.place ?? this.all.push(new Column(name, type)) - 1;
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

  #byFoldedName(): Map<string, Placed[]> {
    const groups = new Map<string, Placed[]>();
    for (const [place, column] of this.all.entries()) {
      const key = fold(column.name);
      const group = groups.get(key) ?? [];
      group.push({ place, column });
      groups.set(key, group);
    }
    return groups;
  }
}
