// Whatever feeds the engine is held up, so the engine finishes every row that it has before the next one comes.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { rowsInFlight } from "../../dist/batch/run-row.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";
import { computedTokens, SLOTS, SMALL_ENGINE, workspace } from "./command.js";
import { batchesAt } from "./hosted.js";
import { markedRows, startWitness } from "./witness.js";

const PREFIX = Array(500).fill("x".charCodeAt(0));
const ROWS = markedRows(2 * rowsInFlight(SLOTS));
for (const { body } of ROWS) body.prompt.unshift(...PREFIX);

async function stalledWitness() {
  const witness = await startWitness();
  onTestFinished(witness.close);
  witness.allow(1);
  return witness;
}

async function holdUp(feeder, witness) {
  await witness.reached(1);
  feeder.pause();
  witness.allow();
  await sleep(1000);
  feeder.resume();
}

function expectPrefixOnce(results) {
  expect(results).toHaveLength(ROWS.length);
  expect(Math.floor(computedTokens(results) / PREFIX.length)).toBe(1);
}

test("a hosted batch computes its prefix once while Redis is slow, and leaves nothing in the engine", async () => {
  const witness = await stalledWitness();
  const fleet = await startFleet({ workerFlags: SMALL_ENGINE, env: witness.env() });
  onTestFinished(fleet.stop);
  const batches = batchesAt(fleet.url);
  const { id } = await batches.create(ROWS);
  await holdUp(fleet.redis, witness);
  expectPrefixOnce(await batches.download((await batches.ended(id)).output_file_id));

  // The worker lets go just after it has saved the last row.
  const usageOfJob = async () => (await fleet.run(ROWS.at(-1).body)).result.usage;
  await until(async () => (await usageOfJob()).prompt_tokens_details.cached_tokens === 0, "the prefix to go");
});

test("`plateau batch` computes its prefix once while the command is slow", async () => {
  const witness = await stalledWitness();
  const space = workspace();
  space.write("in.jsonl", ROWS);
  const run = space.start(["in.jsonl", "-o", "out.jsonl"], { env: witness.env() });
  await holdUp(run, witness);
  expect(await run.exited, run.output()).toBe(0);
  expectPrefixOnce(space.results("out.jsonl"));
});
