// Logprobs of answers and prompts, and what sharing a prefix saves.
import { expect, test } from "vitest";
import { Engine } from "../../dist/runner/engine.js";
import { bytesOf, only, sharedRunner, TINY, user } from "../support/engines.js";

const engine = sharedRunner(Engine);

const CONTEXT = Array.from({ length: 300 }, (_, at) => 256 + ((at * 37) % 200));
const ANSWERS = ["Paris", "Lyon.", "Nice!", "Metz?"].map(bytesOf);
const HARNESS = { max_tokens: 1, logprobs: 1, echo: true, temperature: 0 };

const scoresOf = (choice) => choice.logprobs.token_logprobs.slice(1);
const near = (values) => values.map((value) => expect.closeTo(value, 1));

test("an echo has one entry for each token, the same number in both arrays, even when the model ends at once", async () => {
  const prompt = bytesOf("a中b");
  const body = { prompt: [prompt], ...HARNESS, logit_bias: only([TINY.imEnd]) };
  const [{ text, logprobs }] = (await engine.current.complete(body)).choices;
  expect(text).toBe("a中b");
  expect(logprobs.tokens).toEqual(["a", "bytes:\\xe4", "bytes:\\xb8", "bytes:\\xad", "b", "<|im_end|>"]);
  expect(logprobs.text_offset).toEqual([0, 1, 2, 2, 2, 3]);
  expect(logprobs.top_logprobs.map((top, at) => top?.[logprobs.tokens[at]] ?? null)).toEqual(
    logprobs.token_logprobs,
  );
  expect(logprobs.token_logprobs.map((value) => value !== null && value < 0)).toEqual([
    false,
    ...Array(5).fill(true),
  ]);
});

test("logprobs are the model's own, before bias and temperature, and equal those of scoring the same text", async () => {
  const [prompt, answer] = [bytesOf("12"), bytesOf("777")];
  const forced = { prompt, max_tokens: 3, logprobs: 0, logit_bias: only([55]), temperature: 0.3 };
  const [generated] = (await engine.current.complete(forced)).choices;
  const scored = await engine.current.complete({
    prompt: [...prompt, ...answer],
    max_tokens: 0,
    echo: true,
    logprobs: 0,
  });
  expect(Math.max(...generated.logprobs.token_logprobs)).toBeLessThan(-1);
  expect(scoresOf(scored.choices[0]).slice(1)).toEqual(near(generated.logprobs.token_logprobs));
  expect(scored).toMatchObject({
    choices: [{ text: "12777", finish_reason: "length" }],
    usage: { completion_tokens: 0 },
  });
});

test("a chat's alternatives come best first, and the greedy token is the first", async () => {
  const body = {
    messages: user("Hi"),
    max_tokens: 5,
    ignore_eos: true,
    temperature: 0,
    logprobs: true,
    top_logprobs: 20,
  };
  const { content } = (await engine.current.chat(body)).choices[0].logprobs;
  expect(content).toHaveLength(5);
  for (const { top_logprobs: top, ...chosen } of content) {
    expect(top).toHaveLength(20);
    expect(top[0]).toEqual(chosen);
    expect(top).toEqual(top.toSorted((a, b) => b.logprob - a.logprob));
    expect(top.reduce((sum, { logprob }) => sum + Math.exp(logprob), 0)).toBeLessThan(1.001);
  }
});

test("prompt_logprobs gives ranks by token id, with its own number of alternatives", async () => {
  const prompt = CONTEXT.slice(0, 20);
  const [choice] = (await engine.current.complete({ prompt, ...HARNESS, prompt_logprobs: 3 })).choices;
  const [first, ...rows] = choice.prompt_logprobs;
  expect(first).toBeNull();
  expect(rows.map((row, at) => row[prompt[at + 1]].logprob)).toEqual(scoresOf(choice).slice(0, -1));
  for (const row of rows)
    expect(
      Object.values(row)
        .flatMap(({ rank }) => rank ?? [])
        .sort(),
    ).toEqual([1, 2, 3]);
  for (const top of choice.logprobs.top_logprobs.slice(1))
    expect(Object.keys(top).length).toBeLessThanOrEqual(2);
});

async function computedBy(body) {
  const count = () => engine.current.status().stats.promptTokensComputed;
  const before = count();
  const reply = await engine.current.complete(body);
  return { reply, computed: count() - before };
}

test("scoring four answers to one 300-token context computes at most 1.3 times one, and scores the same", async ({
  annotate,
}) => {
  const prompts = ANSWERS.map((answer) => [...CONTEXT, ...answer]);
  const together = await computedBy({ prompt: prompts, ...HARNESS });
  for (const [index, prompt] of prompts.entries()) {
    const alone = await computedBy({ prompt, ...HARNESS });
    expect(alone.computed).toBe(305);
    expect(scoresOf(together.reply.choices[index])).toEqual(near(scoresOf(alone.reply.choices[0])));
  }
  expect(together.computed).toBeLessThanOrEqual(1.3 * 305);
  expect(together.reply.usage.prompt_tokens_details.cached_tokens).toBe(4 * 305 - together.computed);
  await annotate(`${together.computed} tokens against 305`);
});

test("four generated choices compute their prompt once", async () => {
  expect((await computedBy({ prompt: CONTEXT, n: 4, max_tokens: 4 })).computed).toBe(300);
});
