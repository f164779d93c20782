// A finished batch's webhook. Its event is kept in Redis, where any API process can read it and send it.
import type { Redis } from "ioredis";
import { parseJson, stringifyJson } from "../protocol/json.js";
import { checkVersion, FORMAT_VERSION, key } from "../queue/keys.js";
import { defineScript } from "../queue/script.js";
import type { Subject } from "../webhook/event.js";
import { OWE_WEBHOOK_LUA } from "../webhook/outbox.js";
import type { BatchRecord } from "./batch-record.js";

const announceOnce = defineScript(`${OWE_WEBHOOK_LUA}
if redis.call("SET", key("batch-event", args.id), args.event, "NX", "PX", args.retentionMs) then
  owe_webhook(key("webhook-outbox"), args.id, args.webhookUrl)
end
`);

/** Calling it again, as a restart does, owes no second event. */
export async function announce(redis: Redis, batch: BatchRecord, retentionMs: number): Promise<void> {
  const { id, status, metadata, error, trace, webhookUrl } = batch;
  if (webhookUrl === null) return;
  const finishedAt = batch.reached[status] ?? Date.now();
  const subject: Subject = { id, kind: "batch", status, finishedAt, metadata, error, trace };
  await announceOnce(redis, {
    id,
    event: stringifyJson({ v: FORMAT_VERSION, ...subject }),
    retentionMs,
    webhookUrl,
  });
}

export async function readBatchSubject(redis: Redis, id: string): Promise<Subject | null> {
  const text = await redis.get(key("batch-event", id));
  if (text === null) return null;
  const { v, ...subject } = parseJson(text) as Subject & { v: number };
  checkVersion(`The event of ${id}`, v);
  return subject;
}
