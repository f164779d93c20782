// The registry of applications' queues, as an API with a restricted Redis user reads it.
import { expect, onTestFinished, test } from "vitest";
import { readApplicationQueues, registerQueues } from "../../dist/queue/application-queues.js";
import { bullmqAt } from "../support/bullmq.js";
import { startRedis } from "../support/redis.js";

test("a queue that the user may not read has an error, and the others are still read", async () => {
  const server = await startRedis({ tcp: true });
  onTestFinished(() => server.stop());
  const { client } = server;
  const queues = ["hidden", "open"].map((name) => ({ prefix: "bull", name }));
  for (const model of ["chat", "embedder"]) await registerQueues(client, model, queues);
  await bullmqAt(server.url).queue("open").add("n", {});
  await client.acl("SETUSER", "api", "on", "nopass", "~{plateau}:*", "~bull:open:*", "+@all");
  const restricted = client.duplicate({ username: "api", password: "any" });
  onTestFinished(() => restricted.disconnect());

  expect(await readApplicationQueues(restricted)).toMatchObject([
    { name: "hidden", error: expect.stringMatching(/permission|access/i) },
    { name: "open", models: ["chat", "embedder"], backlog: 1, error: null },
  ]);
});
