// A short form of `npm run soak`. engine-memory.test.js and verdicts.test.js plant the leaks that it must catch.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { scratchFolder } from "../model/scratch.js";
import { launch } from "../support/processes.js";

const MAIN = join(import.meta.dirname, "../../bench/soak/main.js");

test("memory stays flat under the whole mix, while the collector is down", { timeout: 900_000 }, async ({
  annotate,
}) => {
  const out = scratchFolder();
  const flags = ["--only", "plateau", "--out", out, "--jobs", "1200", "--collector", "down"];
  const soak = launch(process.execPath, [MAIN, ...flags]);
  onTestFinished(() => soak.stop());
  expect(await soak.exited, soak.output()).toBe(0);
  const table = soak.output().slice(soak.output().indexOf("MiB"));
  await annotate(table);

  // A reading that was not taken would pass any bound.
  for (const name of ["engine", "hybrid", "encoders", "API and worker", "Redis at rest"])
    expect(table).toMatch(new RegExp(`^${name}( +-?[\\d.]+){4,5}$`, "m"));
  const read = (name) => readFileSync(join(out, name), "utf8");
  const { endings, receipts, coverage } = JSON.parse(read("plateau.json"));
  expect(Object.keys(endings).sort()).toEqual(["cancelled", "completed", "expired", "hung up", "refused"]);
  expect(receipts).toBeGreaterThan(1000);
  expect(Object.values(coverage).filter((count) => count > 0)).toHaveLength(8);
  expect(read("soak.svg").match(/<polyline/g)).toHaveLength(2);
});
