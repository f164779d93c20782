// Which of two real workers gets a conversation's next turn, and whether its engine then has the prefix.
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { Directory } from "../../dist/queue/directory.js";
import { key } from "../../dist/queue/keys.js";
import { cancelJob, ENDLESS, jobWith, longFlags, longModel } from "../support/jobs.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";

const QUEUE = "jobs.long";
/** A worker with nothing to do waits on its jobs, its batch rows and its tokenizer calls. */
const BLOCKED_WHEN_IDLE = 3;
let fleet, redis;

beforeAll(async () => {
  fleet = await startFleet({ model: await longModel(), workers: 2, workerFlags: longFlags(1) });
  redis = fleet.redis.client;
});
afterAll(() => fleet?.stop());

const user = (content) => ({ role: "user", content });

/** Each gives the body of a turn from the text and the replies so far, and reads `[prompt, cached]` tokens from a usage. */
const WAYS = {
  prompt_cache_key: {
    url: "/v1/chat/completions",
    bodyOf: (text, replies) => ({
      messages: [user(text), ...replies.flatMap(({ choices }) => [choices[0].message, user("Go on.")])],
      max_tokens: 4,
      prompt_cache_key: text,
    }),
    tokensOf: (usage) => [usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens],
  },
  previous_response_id: {
    url: "/v1/responses",
    bodyOf: (text, replies) => ({
      input: replies.length === 0 ? text : "Go on.",
      previous_response_id: replies.at(-1)?.id,
      max_output_tokens: 4,
    }),
    tokensOf: (usage) => [usage.input_tokens, usage.input_tokens_details.cached_tokens],
  },
  cache_control: {
    url: "/v1/messages",
    bodyOf: (text, replies) => ({
      model: "long",
      messages: [
        user(text),
        ...replies.flatMap(({ content }) => [{ role: "assistant", content }, user("Go on.")]),
      ],
      max_tokens: 4,
      cache_control: { type: "ephemeral" },
    }),
    tokensOf: (usage) => [usage.input_tokens + usage.cache_read_input_tokens, usage.cache_read_input_tokens],
  },
};

/** Resolves once a worker has asked Redis whether it may take a turn that is reserved. */
async function watchForQuestions() {
  const monitor = await redis.monitor();
  onTestFinished(() => monitor.disconnect());
  return {
    asked: new Promise((resolve) => monitor.on("monitor", (_, args) => args.includes("state") && resolve())),
  };
}

/**
 * Sends a request that `first` sees before the other worker does. A turn is reserved for 50 ms from its submission, so
 * that is set in the future while both are paused. The result then does not depend on how fast either runs.
 */
async function sendPast(first, url, body) {
  const blocked = async () => (await redis.client("LIST")).match(/flags=U?b.*cmd=bzpopmin/g)?.length;
  await until(async () => (await blocked()) >= 2 * BLOCKED_WHEN_IDLE, "both workers to wait for work");
  const { asked } = await watchForQuestions();
  for (const worker of fleet.workers) worker.pause();
  const reply = fleet.call("POST", url, body);
  const id = await until(async () => (await redis.zrange(key(QUEUE, "prioritized"), 0, 0))[0]);
  await redis.hset(key("job", id), "created", Date.now() + 600_000);
  await new Directory(redis, QUEUE).announce("default");
  first.resume();
  await Promise.race([
    asked,
    until(async () => (await redis.zscore(key(QUEUE, "prioritized"), id)) === null),
  ]);
  for (const worker of fleet.workers) worker.resume();
  const { status, body: answer } = await reply;
  expect(status, JSON.stringify(answer)).toBeLessThan(300);
  return answer;
}

function conversation(way, text) {
  const { url, bodyOf, tokensOf } = WAYS[way];
  const replies = [];
  /** Gives whether the engine had the whole prompt of the turn before. */
  return async function takeTurn(first) {
    replies.push(await sendPast(first, url, bodyOf(text, replies)));
    const [before, latest] = replies.slice(-2).map(({ usage }) => tokensOf(usage));
    return latest !== undefined && latest[1] >= before[0];
  };
}

test.for(Object.keys(WAYS))("a turn goes to the worker that has its prefix, by %s", async (way) => {
  const [one, other] = fleet.workers;
  const [ones, others] = ["Of the first worker", "And the second's"].map((text) =>
    conversation(way, `${way}: ${text}`),
  );
  await ones(one);
  await others(other);
  expect([await ones(other), await others(one), await ones(other)]).toEqual([true, true, true]);
});

test("a turn goes to the other worker while the one with its prefix is full, and the next follows it", async () => {
  const [one] = fleet.workers;
  const takeTurn = conversation("prompt_cache_key", "A busy keeper");
  await takeTurn(one);
  const endless = await sendPast(one, "/v1/jobs", { url: "/v1/completions", body: ENDLESS });
  await jobWith(fleet, endless.id, { status: "in_progress" });
  expect(await takeTurn(one)).toBe(false);
  await cancelJob(fleet, endless.id);
  await fleet.finished(endless.id);
  expect(await takeTurn(one)).toBe(true);
});
