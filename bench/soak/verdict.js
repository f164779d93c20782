// Turns a run's samples into growth, and holds that against the bounds.
import { median } from "../median.js";

export const MIB = 2 ** 20;

/** How far each reading may rise. */
const BOUNDS = {
  engine: 2 * MIB,
  "API and worker": 16 * MIB,
  Redis: 2 * MIB,
  device: 2 * MIB,
};

/** The median of each window of a twentieth of the run. The first is centred on `from`; the last ends the run. */
export function windowMedians(samples, name, { from, jobs }) {
  const width = jobs / 20;
  const starts = [];
  for (let start = from - width / 2; start < jobs - width; start += width) starts.push(start);
  return [...starts, jobs - width].flatMap((start) => {
    const inside = samples.filter(({ job }) => job >= start && job <= start + width);
    const readings = inside.flatMap((sample) => sample[name] ?? []);
    return readings.length === 0 ? [] : [{ job: start + width / 2, bytes: median(readings) }];
  });
}

/** Growth is measured to the highest window, so memory that rises and later falls back does not pass. */
export function growthOf(samples, settings) {
  const names = Object.keys(samples[0]).filter((name) => name !== "job");
  return names.flatMap((name) => {
    const medians = windowMedians(samples, name, settings).map((window) => window.bytes);
    if (medians.length === 0) return [];
    const [first, last] = [medians[0], medians.at(-1)];
    return [
      {
        name,
        start: samples[0][name],
        first,
        last,
        growth: Math.max(...medians) - first,
        bound: BOUNDS[name],
      },
    ];
  });
}

export function failuresOf(record, settings) {
  const overBound = growthOf(record.samples, settings)
    .filter(({ growth, bound }) => growth > bound)
    .map(
      ({ name, growth, bound }) =>
        `Growth of ${name}: ${(growth / MIB).toFixed(1)} MiB, over the bound of ${bound / MIB}.`,
    );
  return [...overBound, ...record.problems, ...record.surprises];
}
