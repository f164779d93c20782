// The shapes of replies and streams: several choices, lists of prompts, beams, adapters and usage.
import { Value } from "typebox/value";
import { expect, test } from "vitest";
import { ChatReply, CompletionReply } from "../../dist/protocol/reply.js";
import { Engine } from "../../dist/runner/engine.js";
import { only, openEngine, sharedRunner, streamed, user } from "../support/engines.js";
import { t5Model, tinyAdapter } from "../support/models.js";

const engine = sharedRunner(Engine, async () => ({
  lora: { first: await tinyAdapter(1), second: await tinyAdapter(2) },
}));

const LETTERS = { logit_bias: only(Array.from({ length: 26 }, (_, at) => 97 + at)), max_tokens: 12 };
const texts = (reply) => reply.choices.map((choice) => choice.text);

test("replies fit the published schemas", async () => {
  const shared = { ...LETTERS, n: 2, prompt_logprobs: 2 };
  const chat = await engine.current.chat({
    messages: user("Hi"),
    logprobs: true,
    top_logprobs: 2,
    ...shared,
  });
  const text = await engine.current.complete({ prompt: "Hi there", logprobs: 2, echo: true, ...shared });
  expect([...Value.Errors(ChatReply, chat), ...Value.Errors(CompletionReply, text)]).toEqual([]);
});

test("n choices differ, and a seed gives them again", async () => {
  const body = { prompt: "Hi", ...LETTERS, n: 4, seed: 7 };
  const first = texts(await engine.current.complete(body));
  expect(new Set(first).size).toBe(4);
  expect(texts(await engine.current.complete(body))).toEqual(first);
  expect(texts(await engine.current.complete({ ...body, seed: 8 }))).not.toEqual(first);
  const unseeded = async () => texts(await engine.current.complete({ ...body, seed: null }));
  expect(await unseeded()).not.toEqual(await unseeded());
});

test("a list of more prompts than slots is answered in order, each prompt's choices together", async () => {
  const prompt = Array.from({ length: 30 }, (_, at) => `${at + 10}:`);
  const { choices, usage } = await engine.current.complete({ prompt, ...LETTERS, n: 2, echo: true });
  expect(choices.map(({ index, text }) => [index, text.slice(0, 3)])).toEqual(
    Array.from({ length: 60 }, (_, index) => [index, prompt[index >> 1]]),
  );
  expect(usage).toMatchObject({ prompt_tokens: 90, completion_tokens: 720, total_tokens: 810 });
});

test("a chat stream opens each choice with its role, ends it with a reason, and ends with usage if asked", async () => {
  const body = {
    messages: user("Hi"),
    ...LETTERS,
    n: 2,
    logprobs: true,
    stream_options: { include_usage: true },
  };
  const { reply, chunks, choices } = await streamed(engine.current, body);
  for (const whole of reply.choices) {
    const own = choices.filter(({ index }) => index === whole.index);
    expect(own[0].delta).toEqual({ role: "assistant", content: "" });
    expect(own.map((choice) => choice.finish_reason)).toEqual([...Array(13).fill(null), "length"]);
    expect(own.map(({ delta }) => delta.content ?? "").join("")).toBe(whole.message.content);
    expect(own.flatMap(({ logprobs }) => logprobs?.content ?? [])).toEqual(whole.logprobs.content);
  }
  expect(new Set(chunks.map(({ id }) => id))).toEqual(new Set([reply.id]));
  expect(chunks.map(({ usage }) => usage)).toEqual([...Array(chunks.length - 1).fill(null), reply.usage]);
  expect(chunks.at(-1).choices).toEqual([]);
});

test("a text stream carries the echo and its scores first", async () => {
  const { reply, chunks, choices } = await streamed(engine.current, {
    prompt: "12",
    ...LETTERS,
    echo: true,
    logprobs: 1,
  });
  const [whole] = reply.choices;
  expect(choices[0].text).toMatch(/^12[a-z]$/);
  expect(choices.map(({ text }) => text).join("")).toBe(whole.text);
  for (const field of Object.keys(whole.logprobs)) {
    expect(choices.flatMap(({ logprobs }) => logprobs[field])).toEqual(whole.logprobs[field]);
  }
  expect(chunks.some((chunk) => "usage" in chunk)).toBe(false);
});

test("beams are greedy unless a temperature is given, and come best first", async () => {
  const body = { prompt: "12", max_tokens: 6, num_beams: 4, n: 3, ignore_eos: true };
  const letters = { ...body, logit_bias: LETTERS.logit_bias };
  const found = texts(await engine.current.complete(letters));
  expect(new Set(found).size).toBe(3);
  expect(texts(await engine.current.complete({ ...letters, n: 1, seed: 5 }))).toEqual([found[0]]);
  expect(texts(await engine.current.complete({ ...letters, temperature: 2, seed: 5 }))).not.toEqual(found);
});

test("`model` chooses the adapter, and the reply names it", async () => {
  const ask = (model) => engine.current.complete({ model, prompt: "Hello", ...LETTERS, temperature: 0 });
  const replies = [await ask(null), await ask("tiny"), await ask("first"), await ask("second")];
  expect(replies.map(({ model }) => model)).toEqual(["tiny", "tiny", "first", "second"]);
  expect(new Set(replies.flatMap(texts)).size).toBe(3);
  expect(texts(replies[0])).toEqual(texts(replies[1]));
});

test("an encoder-decoder model gets its end token, has the whole context for its answer, and cannot echo", async () => {
  const t5 = await openEngine({ model: await t5Model(), context: 32 });
  const body = {
    prompt: "Translate to German: The house by the lake is very old.",
    temperature: 0,
    max_tokens: 32,
  };
  expect((await t5.complete(body)).choices[0]).toMatchObject({
    text: expect.stringMatching(/^Das Haus /),
    finish_reason: "stop",
  });
  await expect(t5.complete({ ...body, echo: true })).rejects.toMatchObject({ status: 400, param: "echo" });
});
