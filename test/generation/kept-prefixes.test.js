// What a request that asks to keep its prefix saves, on real engines. native/test/ has the rules of the pool.
import { describe, expect, onTestFinished, test } from "vitest";
import { cacheKeyOf } from "../../dist/operations/cache-key.js";
import { PrefixScope } from "../../dist/runner/prefix-scope.js";
import { bytesOf, only, openEngine, requestOf, user } from "../support/engines.js";
import { idleWorker, SMALL_FLAGS, workerWhere } from "../support/jobs.js";
import { headsModel, hybridModel, tinyAdapter, tinyModel } from "../support/models.js";
import { startFleet } from "../support/service.js";

const SIZES = { device: "cpu", context: 1024, kvTokens: 1024 };
const KEY = { prompt_cache_key: "conversation" };
/** No token of the tiny vocabulary joins two of these, so an answer's text gives its tokens back. */
const ANSWER = { max_tokens: 9, temperature: 1, seed: 1, logit_bias: only(bytesOf("#$%&")), logprobs: true };
const MODELS = [
  ["an attention model", () => headsModel(64, { type: "Q8_0" })],
  ["a hybrid", () => hybridModel("qwen35", { type: "Q8_0" })],
];

const statsOf = (engine) => engine.status().stats;
const cachedOf = (reply) => reply.usage.prompt_tokens_details.cached_tokens;

async function converse(engine, fields, rewrite = (message) => message) {
  const messages = [];
  const replies = [];
  for (let turn = 0; turn < 8; turn++) {
    messages.push(...user(`This is question ${turn}.`));
    replies.push(await engine.chat({ messages, ...ANSWER, ...fields }));
    messages.push(rewrite({ role: "assistant", content: replies.at(-1).choices[0].message.content }));
  }
  return replies;
}

describe.each(MODELS)("%s", (_kind, modelOf) => {
  const open = async (options) => openEngine({ ...SIZES, model: await modelOf(), ...options });

  test("eight turns compute each token once, and give the same bits as without a key", async () => {
    const engine = await open();
    const plain = await converse(engine, {});
    expect(plain.map(({ memory }) => memory.kv_tokens_kept + memory.kv_tokens_shared)).toEqual(
      Array(8).fill(0),
    );
    const before = statsOf(engine);
    expect(before.kvTokensUsed).toBe(0);

    const kept = await converse(engine, KEY);
    expect(kept.map((reply) => reply.choices)).toEqual(plain.map((reply) => reply.choices));
    // An answer's last token is first run in the next turn.
    const lengths = kept.map((reply) => reply.usage.total_tokens - 1);
    expect(kept.map(cachedOf)).toEqual([0, ...lengths.slice(0, -1)]);
    expect(kept.map(({ memory }) => memory)).toMatchObject(
      lengths.map((length) => ({ kv_tokens_kept: length, retained_bytes: 0 })),
    );
    const stats = statsOf(engine);
    const computed = stats.promptTokensComputed - before.promptTokensComputed;
    expect(computed + 8 * (ANSWER.max_tokens - 1)).toBe(lengths.at(-1));
    expect(stats).toMatchObject({ kvTokensUsed: lengths.at(-1), kvTokensKept: lengths.at(-1) });
  });

  test("a turn whose earlier answer is written otherwise still shares all before that answer", async () => {
    const engine = await open();
    const rewrite = (message) => ({ ...message, content: "Something else." });
    const plain = await converse(engine, {}, rewrite);
    const kept = await converse(engine, KEY, rewrite);
    expect(kept.map((reply) => reply.choices)).toEqual(plain.map((reply) => reply.choices));
    const opening = (await engine.tokenize("\n<|im_start|>assistant\n", false)).length;
    for (const [turn, reply] of kept.slice(1).entries())
      expect(cachedOf(reply)).toBeGreaterThanOrEqual(kept[turn].usage.prompt_tokens - opening);
  });

  test("no other owner or adapter gets a hit, whatever its key", async () => {
    const engine = await open({ lora: { tuned: await tinyAdapter(1, { base: await modelOf() }) } });
    const body = { messages: user("A secret of some length."), ...ANSWER, ...KEY };
    await engine.chat(body, { owner: "a" });
    expect(cachedOf(await engine.chat(body, { owner: "b" }))).toBe(0);
    expect(cachedOf(await engine.chat({ ...body, model: "tuned" }, { owner: "a" }))).toBe(0);
    expect(cachedOf(await engine.chat(body, { owner: "a" }))).toBeGreaterThan(10);
  });

  test("a job that needs the whole pool takes it", async () => {
    const engine = await open();
    await converse(engine, KEY);
    const reply = await engine.complete({ prompt: Array(1020).fill(65), max_tokens: 4, ignore_eos: true });
    expect(reply.usage.total_tokens).toBe(SIZES.kvTokens);
    expect(statsOf(engine)).toMatchObject({ kvTokensUsed: 0, auditFailures: 0 });
  });

  test("keepPrefixes keeps every job's prefix, and an idle engine lets it go at the time limit", async () => {
    const engine = await open({ keepPrefixes: "200ms" });
    const { memory, usage } = await engine.chat({ messages: user("Hello there."), ...ANSWER });
    expect(memory.kv_tokens_kept).toBe(usage.total_tokens - 1);
    await expect
      .poll(() => statsOf(engine), { timeout: 30_000 })
      .toMatchObject({
        kvTokensUsed: 0,
        kvTokensKept: 0,
        stateBytesUsed: 0,
        scratchBytesUsed: 0,
        auditFailures: 0,
      });
  });
});

test("keepPrefixes leaves out a batch's rows, unless they ask", async () => {
  const engine = await openEngine({ keepPrefixes: 60_000 });
  const prefixScope = new PrefixScope();
  const keptBy = async (fields) =>
    (await engine.chat({ messages: user("A row."), ...ANSWER, ...fields }, { prefixScope })).memory
      .kv_tokens_kept;
  expect(await keptBy({})).toBe(0);
  expect(await keptBy(KEY)).toBeGreaterThan(0);
});

test("a response keeps its prefix only if it is stored or has a key", async () => {
  const engine = await openEngine();
  const job = { jobId: `job_${"0".repeat(32)}` };
  const keeps = async (fields, options) =>
    (await engine.respond({ input: "Hi.", max_output_tokens: 2, ...fields }, options)).memory.kv_tokens_kept >
    0;
  expect(await keeps({}, job)).toBe(true);
  expect(await keeps({ store: false }, job)).toBe(false);
  expect(await keeps({})).toBe(false);
  expect(await keeps(KEY)).toBe(true);
});

test("a worker keeps every job's prefix for --keep-prefixes, and a stored response's for longer", async () => {
  const workerFlags = [...SMALL_FLAGS, "--keep-prefixes", "100ms"];
  const fleet = await startFleet({ model: await tinyModel(), workerFlags });
  onTestFinished(() => fleet.stop());
  const post = async (url, body) => (await fleet.call("POST", url, body)).body;
  const { memory, usage } = await post("/v1/chat/completions", { messages: user("Hello."), ...ANSWER });
  expect(memory).toMatchObject({ kv_tokens_kept: usage.total_tokens - 1, retained_bytes: 0 });
  await workerWhere(fleet, ({ tokens }) => tokens.generated > 0);
  await idleWorker(fleet);

  const fields = { max_output_tokens: 4, logit_bias: ANSWER.logit_bias };
  const first = await post("/v1/responses", { input: "One.", ...fields });
  await workerWhere(fleet, (worker) => worker.memory.kv_tokens_kept === first.usage.total_tokens - 1);
  const second = await post("/v1/responses", { input: "Two.", previous_response_id: first.id, ...fields });
  expect(second.usage.input_tokens_details.cached_tokens).toBe(first.usage.total_tokens - 1);
});

test("the turns of a conversation have one cache key, and other conversations another", () => {
  const ofChat = (text, fields) => cacheKeyOf(requestOf({ messages: user(text), ...fields }));
  expect(ofChat("One", KEY)).toBe(ofChat("Two", KEY));
  expect(ofChat("One", { prompt_cache_key: "other" })).not.toBe(ofChat("One", KEY));
  expect(ofChat("One")).toBeUndefined();
  const ofResponse = (body) => cacheKeyOf({ url: "/v1/responses", body });
  const previous_items = [...user("One"), { role: "assistant", content: "Yes." }];
  expect(ofResponse({ input: "Two", previous_items })).toBe(ofResponse({ input: "One" }));
  expect(ofResponse({ input: "Two" })).not.toBe(ofResponse({ input: "One" }));
});

test.each([
  [{ keepPrefixes: "soon" }, /"soon" is not a time/],
  [{ keepPrefixes: -1 }, /keepPrefixes is -1/],
  [{ keepPrefixes: "25d" }, /up to 24d/],
  [{ keepPrefixes: "1m", prefixSharing: false }, /prefix sharing off/],
])("%o is refused", async (options, message) => {
  await expect(openEngine(options)).rejects.toThrow(message);
});
