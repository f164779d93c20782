// Turns a run's samples into growth, and holds that against the bounds.
import { CONNECTION_BYTES } from "../../dist/protocol/process-plan.js";
import { median } from "../median.js";

export const MIB = 2 ** 20;

/** How far each reading may rise. */
const BOUNDS = {
  engine: 2 * MIB,
  hybrid: 2 * MIB,
  /** The embedder and the reranker together. */
  encoders: 2 * MIB,
  "API and worker": 16 * MIB,
  /** Under load Redis holds the jobs of one retention, so its level follows the job rate, and has no bound. */
  "Redis at rest": 2 * MIB,
  device: 2 * MIB,
};

/** The median of each window: a twentieth of the run, up to 1,000 jobs. The first is centred on `from`; the last ends the run. */
export function windowMedians(samples, name, { from, jobs }) {
  const width = Math.min(jobs / 20, 1000);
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

/** The growth of each sampled reading, and then of each that is taken at rest: before the first job and after the last. */
export function allGrowthOf({ samples, atRest = {} }, settings) {
  const resting = Object.entries(atRest).map(([name, { start, last }]) => {
    return { name, start, last, growth: last - start, bound: BOUNDS[name] };
  });
  return [...growthOf(samples, settings), ...resting];
}

const gapsIn = (coverage = {}) =>
  Object.entries(coverage).flatMap(([label, count]) => (count > 0 ? [] : [`There were no ${label}.`]));

export function failuresOf(record, settings) {
  const overBound = allGrowthOf(record, settings)
    .filter(({ growth, bound }) => growth > bound)
    .map(
      ({ name, growth, bound }) =>
        `Growth of ${name}: ${(growth / MIB).toFixed(1)} MiB, over the bound of ${bound / MIB}.`,
    );
  return [...overBound, ...gapsIn(record.coverage), ...record.problems, ...record.surprises];
}

/** Peaks differ by this much from run to run, by when the garbage is collected. */
const PEAK_NOISE = 32 * MIB;

/** What each reading of the heavy mix must stay under. */
export function limitsOf({ ceiling_bytes, models = [{ ceiling_bytes }], worker, api, redis, serve_bytes }) {
  const engines = models.map((model, at) => [at === 0 ? "engine" : model.name, model.ceiling_bytes]);
  return {
    "API and worker": api.total_bytes + worker.total_bytes,
    ...Object.fromEntries(engines),
    Redis: redis.total_bytes,
    all: serve_bytes,
  };
}

export function heavyFailuresOf({ readers, phases, bystanders, coverage, problems }) {
  const mib = (bytes) => `${(bytes / MIB).toFixed(1)} MiB`;
  const failures = Object.entries(phases).flatMap(([phase, { peak, limits }]) =>
    Object.entries(limits)
      .filter(([name, limit]) => !(peak[name] <= limit))
      .map(
        ([name, limit]) =>
          `Peak of ${name} in "${phase}": ${mib(peak[name])}, over the plan's ${mib(limit)}.`,
      ),
  );
  const rise = phases["ten times the readers"].peak.all - phases.readers.peak.all;
  const allowed = PEAK_NOISE + 9 * readers * CONNECTION_BYTES;
  if (rise > allowed)
    failures.push(`Ten times the readers took ${mib(rise)} more, over the bound of ${mib(allowed)}.`);
  for (const { jobs, faults } of bystanders) {
    if (jobs === 0) failures.push("The bystander got no job through.");
    failures.push(...faults.map((fault) => `The bystander met ${fault}`));
  }
  return [...failures, ...gapsIn(coverage), ...problems];
}
