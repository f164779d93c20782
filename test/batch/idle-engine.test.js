// Whatever feeds the engine is held up, so the engine finishes every row that it has before the next one comes.
import { readdirSync, readFileSync } from "node:fs";
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { rowsInFlight } from "../../dist/batch/row.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";
import { computedTokens, SLOTS, SMALL_ENGINE, workspace } from "./command.js";
import { batchesAt } from "./hosted.js";
import { markedRows, startWitness } from "./witness.js";

const PREFIX = Array(500).fill("x".charCodeAt(0));
const ROWS = markedRows(2 * rowsInFlight(SLOTS));
for (const { body } of ROWS) body.prompt.unshift(...PREFIX);

let witness;
beforeAll(async () => {
  witness = await startWitness();
});
afterAll(() => witness?.close());
// The engine stalls at its second row.
beforeEach(() => witness.reset(1));

/** Resolves once no thread of the engine has run, or has wanted to, between two looks. */
async function engineAsleep(parentPid) {
  const [pid] = readFileSync(`/proc/${parentPid}/task/${parentPid}/children`, "latin1").split(" ");
  const threadState = (thread) =>
    readFileSync(`/proc/${pid}/task/${thread}/status`, "latin1").match(/^(State|\w+_ctxt_switches):.*/gm);
  let before;
  await until(() => {
    const now = readdirSync(`/proc/${pid}/task`).flatMap(threadState).join();
    const isAsleep = now === before && !/running|disk sleep/.test(now);
    before = now;
    return isAsleep;
  }, "the engine to run out of rows");
}

async function holdUp(feeder, engineParent) {
  await witness.reached(1);
  feeder.pause();
  witness.allow();
  await engineAsleep(engineParent.pid);
  expect(witness.log().length).toBeLessThan(ROWS.length);
  feeder.resume();
}

function expectPrefixOnce(results) {
  expect(results).toHaveLength(ROWS.length);
  expect(Math.floor(computedTokens(results) / PREFIX.length)).toBe(1);
}

test("a hosted batch computes its prefix once while Redis is slow, and leaves nothing in the engine", async () => {
  const fleet = await startFleet({ workerFlags: SMALL_ENGINE, env: witness.env() });
  onTestFinished(fleet.stop);
  const batches = batchesAt(fleet.url);
  const { id } = await batches.create(ROWS);
  await holdUp(fleet.redis, fleet.workers[0]);
  expectPrefixOnce(await batches.download((await batches.ended(id)).output_file_id));

  // The worker lets go just after it has saved the last row.
  const usageOfJob = async () => (await fleet.run(ROWS.at(-1).body)).result.usage;
  await until(async () => (await usageOfJob()).prompt_tokens_details.cached_tokens === 0, "the prefix to go");
});

test("`plateau batch` computes its prefix once while the command is slow", async () => {
  const space = workspace();
  space.write("in.jsonl", ROWS);
  const run = space.start(["in.jsonl", "-o", "out.jsonl"], { env: witness.env() });
  await holdUp(run, run);
  expect(await run.exited, run.output()).toBe(0);
  expectPrefixOnce(space.results("out.jsonl"));
});
