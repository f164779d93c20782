// A transactional outbox: the Redis list of webhooks that are still to be queued. The Lua script that gives a job
// or batch its final state also adds the entry, so a crash cannot leave one without the other.

export const OUTBOX_VERSION = 1;

/** An entry holds no result. The sender reads that at each attempt, so erasing a job erases every copy. */
export interface OutboxEntry {
  version: number;
  id: string;
  url: string;
}

export function outboxKey(prefix: string): string {
  return `${prefix}:webhook-outbox`;
}

/** The notice that the outbox has a new entry. */
export const OUTBOX_TOPIC = "webhook-outbox";

/** Defines `owe_webhook(outbox_key, id, url)`. */
export const OWE_WEBHOOK_LUA = `
local function owe_webhook(outbox_key, id, url)
  redis.call("RPUSH", outbox_key, cjson.encode({ version = ${OUTBOX_VERSION}, id = id, url = url }))
  redis.call("PUBLISH", key("notices"), "${OUTBOX_TOPIC}")
end
`;
