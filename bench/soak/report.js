// Shows runs as a table and as a chart.
import { chartOf } from "./chart.js";
import { allGrowthOf, growthOf, MIB } from "./verdict.js";

export const mib = (bytes) => (bytes / MIB).toFixed(1);
const count = (value) => value.toLocaleString("en");

const coverageLines = (coverage = {}) =>
  Object.entries(coverage).map(([label, times]) => `${count(times).padStart(8)} ${label}`);

export function tableOf(record, settings) {
  const rows = allGrowthOf(record, settings).map(({ name, start, first, last, growth, bound }) => [
    name,
    ...[start, first, last, growth, bound].map((bytes) => (bytes === undefined ? "" : mib(bytes))),
  ]);
  const head = ["MiB", "at start", `job ${count(settings.from)}`, "at end", "growth", "bound"];
  const lines = [head, ...rows].map(
    ([name, ...cells]) => name.padEnd(16) + cells.map((cell) => cell.padStart(11)).join(""),
  );
  const endings = Object.entries(record.endings).map(([ending, times]) => `${count(times)} ${ending}`);
  lines.push(`${endings.join(", ")}, in ${Math.round(record.seconds)} s.`);
  if (record.receipts) {
    lines.push(
      `${count(record.receipts)} receipts read. The engine peaked at ${mib(record.peakBytes)} MiB resident, of a ceiling of ${mib(record.ceilingBytes)}.`,
    );
  }
  return [...lines, ...coverageLines(record.coverage)].join("\n");
}

export function heavyTableOf({ phases, bystanders, coverage }) {
  const names = Object.keys(Object.values(phases).at(-1).limits);
  const rows = Object.entries(phases).map(([phase, { peak, limits }]) => [
    phase,
    ...names.map((name) => (name in limits ? `${mib(peak[name])} of ${mib(limits[name])}` : "")),
  ]);
  const lines = [["Peak resident, MiB", ...names], ...rows].map(
    ([name, ...cells]) => name.padEnd(22) + cells.map((cell) => cell.padStart(18)).join(""),
  );
  const jobs = bystanders.reduce((sum, seen) => sum + seen.jobs, 0);
  const slowestMs = Math.max(...bystanders.map((seen) => seen.slowestProbeMs));
  return [
    ...lines,
    `The bystander ran ${count(jobs)} jobs, and waited at most ${Math.round(slowestMs)} ms for /readyz, this program's own stalls included.`,
    ...coverageLines(coverage),
  ].join("\n");
}

const LINES = [
  ["plateau", "Plateau, engine", "#1a9e6c", (sample) => sample.engine],
  [
    "plateau",
    "Plateau, with API and worker",
    "#2f81f7",
    (sample) => sample.engine + sample["API and worker"],
  ],
  ["llama-server", "llama-server", "#e5534b", (sample) => sample.process],
  ["llama-server-no-cache", "llama-server --cache-ram 0", "#c98a12", (sample) => sample.process],
];

/** `records` holds the runs that there are, by subject. */
export function svgOf(records, settings) {
  const lines = LINES.filter(([subject]) => records[subject]).map(([subject, name, color, read]) => {
    const samples = records[subject].samples
      .map((sample) => ({ job: sample.job, bytes: read(sample) }))
      .filter(({ bytes }) => bytes > 0);
    const [{ growth } = {}] = growthOf(samples, settings);
    const { job } = samples.at(-1);
    const note =
      job < settings.jobs
        ? `not measured past job ${count(job)}`
        : `+${mib(growth)} MiB after job ${count(settings.from)}`;
    return { name, note, color, points: samples.map(({ job, bytes }) => [job, bytes]) };
  });
  const title = `Memory over ${count(settings.jobs)} jobs`;
  const subtitle = `RssAnon + VmSwap in MiB. The same seeded requests, model and ${settings.slots} slots for each server.`;
  return chartOf({ title, subtitle, jobs: settings.jobs, lines });
}
