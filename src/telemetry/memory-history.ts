// A worker's memory over its whole life, in a fixed number of points. When they run out, neighbours merge and
// keep their larger values, so that thinning can never hide a peak.

export type MemoryPoint = [atMs: number, residentBytes: number, deviceBytes: number, kvTokensUsed: number];

const MOST_POINTS = 120;

function merge(early: MemoryPoint, late: MemoryPoint): MemoryPoint {
  return [early[0], Math.max(early[1], late[1]), Math.max(early[2], late[2]), Math.max(early[3], late[3])];
}

export class MemoryHistory {
  private kept: MemoryPoint[] = [];
  private spacingMs = 1000;

  add(point: MemoryPoint): void {
    const last = this.kept.at(-1);
    if (last && point[0] - last[0] < this.spacingMs) {
      this.kept[this.kept.length - 1] = merge(last, point);
      return;
    }
    if (this.kept.length === MOST_POINTS) this.halve(point[0]);
    this.kept.push(point);
  }

  points(): MemoryPoint[] {
    return [...this.kept];
  }

  private halve(now: number): void {
    const all = this.kept;
    this.kept = all.flatMap((point, index) => (index % 2 ? [] : [merge(point, all[index + 1] ?? point)]));
    this.spacingMs = (now - (all[0]?.[0] ?? now)) / this.kept.length;
  }
}
