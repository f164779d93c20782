// When a batch is likely to end, from the rate of its latest rows.

const WINDOW_MS = 120_000;
const SPACING_MS = 1000;

export class Pace {
  /** The first is the last one from before the window, so slow rows still give a rate. */
  readonly #readings: { at: number; pending: number }[] = [];

  record(pending: number, now = Date.now()): void {
    const readings = this.#readings;
    const last = readings.at(-1);
    if (last && (pending === last.pending || now - last.at < SPACING_MS)) return;
    readings.push({ at: now, pending });
    while (readings.length > 2 && now - (readings[1]?.at ?? now) >= WINDOW_MS) readings.shift();
  }

  /** In milliseconds since the epoch. Undefined until a row has ended. While none ends, it moves later. */
  endsAt(pending: number, now = Date.now()): number | undefined {
    const [first] = this.#readings;
    if (!first || first.pending <= pending) return undefined;
    return now + (pending * (now - first.at)) / (first.pending - pending);
  }
}
