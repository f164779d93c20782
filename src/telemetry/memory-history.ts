// A process's memory over its whole life, in a fixed number of points. When they run out, neighbours merge and
// keep their larger values, so that thinning can never hide a peak.

type Reading = [atMs: number, ...values: number[]];

const MOST_POINTS = 120;

function merge<Point extends Reading>(early: Point, late: Point): Point {
  return early.map((value, at) => (at === 0 ? value : Math.max(value, late[at] ?? 0))) as Point;
}

export class MemoryHistory<Point extends Reading> {
  private kept: Point[] = [];
  private spacingMs = 1000;

  add(point: Point): void {
    const last = this.kept.at(-1);
    if (last && point[0] - last[0] < this.spacingMs) {
      this.kept[this.kept.length - 1] = merge(last, point);
      return;
    }
    if (this.kept.length === MOST_POINTS) this.halve(point[0]);
    this.kept.push(point);
  }

  points(): Point[] {
    return [...this.kept];
  }

  private halve(now: number): void {
    const all = this.kept;
    this.kept = all.flatMap((point, index) => (index % 2 ? [] : [merge(point, all[index + 1] ?? point)]));
    this.spacingMs = (now - (all[0]?.[0] ?? now)) / this.kept.length;
  }
}
