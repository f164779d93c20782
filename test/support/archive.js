// Finished jobs on their way to the store: making many, moving them at once, and what is left of them.

import { EMPTY_RECEIPT } from "../../dist/protocol/receipt.js";
import { newId } from "../../dist/queue/ids.js";
import { defineJobScript } from "../../dist/queue/job/library.js";
import { key, queueName } from "../../dist/queue/keys.js";
import { until } from "./processes.js";

/** Has a running API start a move, as a submission that finds Redis full does. */
export async function askForMove(client) {
  await client.hset(key("mover"), "wanted", 1);
  await client.publish(key("notices"), "mover");
}

export async function moveAll(client) {
  await until(async () => {
    if ((await client.exists(key("movable"))) === 0) return true;
    await askForMove(client);
  }, "every finished job to move");
  await client.hdel(key("mover"), "wanted");
}

/** The same with a mover of the caller's own, which also does every chore without its delay. */
export async function drain(mover, redis) {
  const chores = key("pack-chores", mover.store.id);
  do {
    await redis.hset(key("mover"), "wanted", 1);
    for (const chore of await redis.zrange(chores, 0, -1)) await redis.zadd(chores, "XX", 0, chore);
  } while ((await mover.takeTurn()) === 0);
  await redis.hdel(key("mover"), "wanted");
}

export async function packFiles(store) {
  const files = [];
  for await (const file of store.list("results/")) files.push(file);
  return files;
}

/** The keys that hold finished jobs or their index. None is left after the retention. */
export async function archiveKeys(client) {
  const names = /^\{plateau\}:(pack|archived:|movable|retained|listed:|idempotency|job:|result:|chunks:)/;
  return (await client.keys("*")).filter((name) => names.test(name));
}

const finishJobs = defineJobScript(`
for at = 1, #list, 2 do
  local id, idempotency = list[at], list[at + 1]
  write(id, "v", 1, "id", id, "owner", args.owner, "model", args.model, "queue", args.queue, "url", "/v1/completions")
  write(id, "status", "queued", "priority", 5, "created", now_ms(), "metadata", "{}", "webhook", "", "direct", "")
  write(id, "idempotency", idempotency, "fingerprint", idempotency)
  if idempotency ~= "" then redis.call("HSET", key("idempotency"), idempotency, id) end
  index_status(id, "queued", "unindexed")
  finish(id, args.status, args.result, "", args.memory)
end
`);

export const newIds = (count) => Array.from({ length: count }, () => newId("job"));

/** Stores jobs as a worker leaves them, with no queue and no engine. Each has its own id as its idempotency key's name. */
export async function storeFinished(redis, ids, options = {}) {
  const {
    owner = "shop",
    model = "tiny",
    status = "completed",
    result = { text: "a" },
    hasKeys = true,
  } = options;
  const memory = JSON.stringify(EMPTY_RECEIPT);
  const named = {
    owner,
    model,
    queue: queueName("jobs", model),
    status,
    result: JSON.stringify(result),
    memory,
  };
  for (let at = 0; at < ids.length; at += 256)
    await finishJobs(
      redis,
      named,
      ids.slice(at, at + 256).flatMap((id) => [id, hasKeys ? id : ""]),
    );
}
