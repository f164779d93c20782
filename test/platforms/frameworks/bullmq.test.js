// --queue, as an application with BullMQ's Python client sees it.
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { SMALL_FLAGS } from "../../support/jobs.js";
import { launch } from "../../support/processes.js";
import { BULLMQ_CLIENT, pythonPath } from "../../support/python.js";
import { startFleet } from "../../support/service.js";

const NAME = "inference";

test("bullmq for Python adds jobs, and reads a reply and a failure", { timeout: 900_000 }, async () => {
  const fleet = await startFleet({ workerFlags: [...SMALL_FLAGS, "--queue", NAME], redis: { tcp: true } });
  onTestFinished(() => fleet.stop());
  const script = fileURLToPath(new URL("./bullmq_client.py", import.meta.url));
  const client = launch(await pythonPath([BULLMQ_CLIENT]), [script, fleet.redisUrl, NAME]);
  onTestFinished(() => client.kill());
  expect(await client.exited, client.output()).toBe(0);
  expect(JSON.parse(/^\[.*/m.exec(client.output())[0])).toMatchObject([
    { state: "completed", reply: { usage: { completion_tokens: 4 }, memory: { retained_bytes: 0 } } },
    { state: "failed", reason: expect.stringMatching(/^temperature must be/) },
  ]);
});
