// Turns rounds of runs into rows of a Markdown table.
import { median } from "../median.js";

export const HEADER = [
  "| Workload | Contender | Seconds | Plateau is faster by | Prompt tokens computed | Generated | Peak MiB |",
  "|---|---|--:|--:|--:|--:|--:|",
].join("\n");

/** Each ratio is between two runs of one round, so that a slow minute weighs on both. */
export function ratio(runs, ours) {
  const ratios = runs.map((run, round) => run.seconds / ours[round].seconds);
  const [middle, least, most] = [median(ratios), Math.min(...ratios), Math.max(...ratios)].map((value) =>
    value.toFixed(2),
  );
  return `${middle}x (${least} to ${most})`;
}

/** `results` maps each contender to its runs, and Plateau comes first. */
export function rows(workload, results) {
  const [ours] = results.values();
  return [...results].map(([contender, runs]) => {
    const typical = (field) => median(runs.map((run) => run[field]));
    const counts = [typical("computed"), typical("generated"), typical("peakBytes") / 2 ** 20];
    const cells = [
      runs === ours ? workload : "",
      contender,
      typical("seconds").toFixed(2),
      runs === ours ? "" : ratio(runs, ours),
      // Not every contender can count everything.
      ...counts.map((count) => (Number.isFinite(count) ? Math.round(count).toLocaleString("en-US") : "")),
    ];
    return `| ${cells.join(" | ")} |`;
  });
}
