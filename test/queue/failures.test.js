// An owner's log of failures: what it keeps of a flood, for how long, and what it leaves out of a message.
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { badRequest } from "../../dist/protocol/errors.js";
import { redact } from "../../dist/protocol/failure.js";
import { quote } from "../../dist/protocol/request-check.js";
import { LOGGED_FAILURES, readCauses, recordFailure } from "../../dist/queue/failures.js";
import { DEFAULT_POLICY, publishPolicy } from "../../dist/queue/policy.js";
import { connectRedis } from "../../dist/queue/redis/connect.js";
import { bytesOfKeys } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { startRedis } from "../support/redis.js";

let server, redis;

beforeAll(async () => {
  server = await startRedis({ args: ["--appendonly", "no"] });
  redis = await connectRedis(server.url, "patient");
});
beforeEach(() => redis.flushall());
afterAll(async () => {
  redis?.disconnect();
  await server?.stop();
});

function fail(id, code, message = "It failed.") {
  const origin = { owner: "shop", road: "queue", id, model: "tiny", url: null, queue: "bull:inference" };
  return recordFailure(redis, origin, badRequest(code, message));
}

test("a flood of long failures is counted whole, takes bounded bytes, and pushes out no other cause", async () => {
  await fail("the first", "rare");
  const long = "x".repeat(5000);
  await Promise.all(Array.from({ length: 1000 }, (_, index) => fail(`${index} ${long}`, "common", long)));

  const causes = await readCauses(redis, "shop");
  expect(causes.map(({ code, count, latest }) => [code, count, latest.length]).sort()).toEqual([
    ["common", 1000, LOGGED_FAILURES - 1],
    ["rare", 1, 1],
  ]);
  expect(await bytesOfKeys(redis, await redis.keys("*"))).toBeLessThan(128 * 1024);
  expect(await readCauses(redis, "lab")).toEqual([]);
});

test("failures last for a day at most, and a lower retention applies to those that are stored", async () => {
  await fail("1", "any");
  const keys = await redis.keys("*");
  for (const key of keys) expect(await redis.pttl(key)).toBeGreaterThan(86_000_000);
  for (const key of keys) expect(await redis.pttl(key)).toBeLessThanOrEqual(86_400_000);

  await publishPolicy(redis, { ...DEFAULT_POLICY, retentionMs: 100 });
  await until(async () => (await readCauses(redis, "shop")).length === 0);
  expect(await redis.exists(keys)).toBe(0);
});

test("no quoted text survives in a message, wherever that is cut", () => {
  const pieces = ['"', "\\", "SECRET", "\n", "😀", "\ud800", " ", '\\"'];
  let seed = 1;
  const below = (count) => {
    seed = (seed * 48_271) % (2 ** 31 - 1);
    return seed % count;
  };
  for (let round = 0; round < 5000; round++) {
    const text = () => Array.from({ length: below(30) }, () => pieces[below(pieces.length)]).join("");
    const message = `${"n".repeat(below(420))} is ${quote(text())}, and m is ${quote(text())}.`;
    const shown = redact({ code: "invalid_value", message });
    expect(/[SECRT😀]/u.test(shown) || !shown.isWellFormed(), message).toBe(false);
  }
  expect(redact({ code: "invalid_value", message: 'n must be an integer, but is "two".' })).toBe(
    'n must be an integer, but is "…".',
  );
  expect(redact({ code: "chat_template_error", message: "Refused: SECRET" })).not.toContain("SECRET");
});
