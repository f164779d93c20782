// A short form of `npm run chaos`, in which every fault strikes once.
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { launch } from "../support/processes.js";

const MAIN = fileURLToPath(new URL("../../bench/chaos/main.js", import.meta.url));

test("no job, result or webhook is lost, no token is counted twice, no job fails and no orphan is left, while every part is killed, paused and replaced", {
  timeout: 900_000,
}, async () => {
  const run = launch(process.execPath, [MAIN, "--jobs", "150", "--passes", "1"]);
  onTestFinished(() => run.stop());
  expect(await run.exited, run.output()).toBe(0);
  expect(run.output()).toMatch(/With [1-9]\d+ batch rows, the replies add up to .*"tuned"/);
  const [jobs, turns] = [/(\d+) jobs accepted under 19 faults/, /(\d+) of the jobs were turns/].map(
    (pattern) => pattern.exec(run.output())[1],
  );
  expect(jobs - turns).toBe(150);
  expect(run.output()).toContain("34 brought a picture");
  expect(run.output()).toMatch(/from [1-9]\d* packs in the store/);
});
