// The columns of several inputs as those of one table. Columns of the same name are one, in whatever order they come.
import type { Cell } from "../table/cell.js";
import { Column } from "../table/column.js";
import type { Records } from "../table/records.js";
import { fold } from "../table/template.js";

export class JoinedColumns {
  readonly all: Column[] = [];

  /** Returns a function that puts a record's cells in their places, and shows each to its column. */
  add({ columns, parquet }: Pick<Records, "columns" | "parquet">): (cells: (Cell | undefined)[]) => Cell[] {
    const free = this.#placesByFoldedName();
    const places = columns.map((name, at) => {
      const type = parquet?.columns[at];
      const alike = free.get(fold(name)) ?? [];
      const exact = alike.findIndex((place) => this.all[place]?.name === name);
      const [place] = alike.splice(Math.max(0, exact), 1);
      if (place === undefined) return this.all.push(new Column(name, type)) - 1;
      this.all[place]?.join(type);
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

  #placesByFoldedName(): Map<string, number[]> {
    const groups = new Map<string, number[]>();
    for (const [place, column] of this.all.entries()) {
      const key = fold(column.name);
      const group = groups.get(key) ?? [];
      group.push(place);
      groups.set(key, group);
    }
    return groups;
  }
}
