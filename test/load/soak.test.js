// A short form of `npm run soak`. engine-memory.test.js and verdicts.test.js plant the leaks that it must catch.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { growthOf } from "../../bench/soak/verdict.js";
import { scratchFolder } from "../model/scratch.js";
import { launch } from "../support/processes.js";

const MAIN = join(import.meta.dirname, "../../bench/soak/main.js");
/** Growth is taken from job 2,000, as in the full soak. Until about then, V8 is still compiling the API and the worker. */
const JOBS = 4000;
/** The engines are native code, and settle sooner. */
const ENGINES_FROM = 600;
const ENGINES = ["engine", "hybrid", "encoders"];

test("memory stays flat under the whole mix, while the collector is down", { timeout: 900_000 }, async ({
  annotate,
}) => {
  const out = scratchFolder();
  const flags = ["--only", "plateau", "--out", out, "--jobs", String(JOBS), "--collector", "down"];
  const soak = launch(process.execPath, [MAIN, ...flags]);
  onTestFinished(() => soak.stop());
  expect(await soak.exited, soak.output()).toBe(0);
  const table = soak.output().slice(soak.output().indexOf("MiB"));
  await annotate(table);

  // A reading that was not taken would pass any bound.
  for (const name of [...ENGINES, "API and worker", "Redis at rest"])
    expect(table).toMatch(new RegExp(`^${name}( +-?[\\d.]+){4,5}$`, "m"));
  const read = (name) => readFileSync(join(out, name), "utf8");
  const { samples, endings, receipts, coverage } = JSON.parse(read("plateau.json"));
  const early = growthOf(samples, { from: ENGINES_FROM, jobs: JOBS });
  for (const name of ENGINES) {
    const { growth, bound } = early.find((reading) => reading.name === name);
    expect(growth, name).toBeLessThanOrEqual(bound);
  }
  expect(Object.keys(endings).sort()).toEqual(["cancelled", "completed", "expired", "hung up", "refused"]);
  expect(receipts).toBeGreaterThan(3300);
  expect(Object.values(coverage).filter((count) => count > 0)).toHaveLength(8);
  expect(read("soak.svg").match(/<polyline/g)).toHaveLength(2);
});
