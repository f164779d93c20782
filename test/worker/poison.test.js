// An item that kills each worker which runs it fails, and the items beside it do not.
import { expect, onTestFinished, test } from "vitest";
import { bullmqAt } from "../support/bullmq.js";
import { tokens } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { startReceiver, WEBHOOK_FLAGS } from "../support/receiver.js";
import { startFleet } from "../support/service.js";

const PLANT = new URL("poison.js", import.meta.url).href;
const POISON = tokens(2, { prompt: "poison" });
/** Long enough to be running still when the poison beside it strikes. */
const BYSTANDER = tokens(100, { prompt: "slow" });

/** A fleet whose one worker is started again whenever it dies, as an orchestrator would. */
async function startPoisonedFleet() {
  const fleet = await startFleet({ workers: 0, apiFlags: WEBHOOK_FLAGS });
  const flags = ["--context", 256, "--slots", 4, "--lock-duration", "2s", "--queue", "own"];
  const worker = await fleet.addWorker(flags, { NODE_OPTIONS: `--import ${PLANT}` });
  let stopping = false;
  fleet.deaths = 0;
  const restarting = (async () => {
    while ((await worker.exited) === "SIGKILL" && !stopping) {
      fleet.deaths++;
      await worker.restart().catch(() => {});
    }
  })();
  onTestFinished(async () => {
    stopping = true;
    await fleet.stop();
    await Promise.race([restarting, worker.kill()]);
  });
  return fleet;
}

test("a job fails after five workers, and the jobs and rows beside it complete", {
  timeout: 400_000,
}, async () => {
  const receiver = await startReceiver();
  onTestFinished(() => receiver.close());
  const fleet = await startPoisonedFleet();
  // So that it takes them all together.
  fleet.workers[0].pause();
  const own = await bullmqAt(fleet.redisUrl).queue("own").add("n", BYSTANDER);
  const batch = await fleet.submitBatch([BYSTANDER]);
  const bystander = await fleet.submit(BYSTANDER);
  const { id } = await fleet.submit(POISON, { webhook_url: receiver.url });
  fleet.workers[0].resume();
  const poison = await fleet.finished(id);

  expect([poison.error.code, fleet.deaths]).toEqual(["worker_lost", 5]);
  expect(JSON.parse((await receiver.heard(poison.id))[0].body).type).toBe("job.failed");
  const beside = await fleet.finished(bystander.id);
  expect(beside.status).toBe("completed");
  expect(beside.attempts).toBeGreaterThan(1);
  expect((await fleet.finishedBatch(batch.id))[0].status_code).toBe(200);
  await until(() => own.isCompleted());
});

test("a batch row fails alone", { timeout: 400_000 }, async () => {
  const fleet = await startPoisonedFleet();
  const batch = await fleet.submitBatch([BYSTANDER, POISON, BYSTANDER]);
  for (let deaths = 1; deaths <= 5; deaths++) await until(() => fleet.deaths >= deaths);
  const rows = await fleet.finishedBatch(batch.id);
  expect(rows.map(({ status_code, body }) => body.error?.code ?? status_code)).toEqual([
    200,
    "worker_lost",
    200,
  ]);
  expect(fleet.deaths).toBe(5);
});

test("a control call has one attempt, and none after its deadline", async () => {
  const fleet = await startPoisonedFleet();
  const { status, body } = await fleet.call("POST", "/tokenize", { prompt: "poison" });
  expect([status, body.error.code, fleet.deaths]).toEqual([500, "worker_lost", 1]);

  // As an API process leaves one when it dies.
  const queue = bullmqAt(fleet.redisUrl).queue("control.tiny", { prefix: "{plateau}" });
  const call = { v: 1, op: "tokenize", text: "poison", addSpecialTokens: false };
  const late = await queue.add("tokenize", call, {
    jobId: `call_${"0".repeat(32)}`,
    timestamp: Date.now() - 121_000,
  });
  await until(() => late.isCompleted());
  expect(fleet.deaths).toBe(1);
});
