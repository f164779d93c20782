// The library's Engine in each of its states.
import { expect, test } from "vitest";
import { Engine } from "../../dist/runner/engine.js";
import { openEngine, requestOf, SMALL, user } from "../support/engines.js";
import { tinyModel } from "../support/models.js";

const LONG = { prompt: "Hi", max_tokens: 500, ignore_eos: true };
const CLOSED = { status: 503, code: "engine_closed" };

test("closing in the middle of a decode ends every job, running or waiting", async () => {
  const engine = await openEngine();
  const waiting = Array.from({ length: 12 }, () => engine.run(requestOf({ ...LONG, n: 4 }), { priority: 9 }));
  const closer = engine.complete(
    { ...LONG, stream: true },
    { priority: 1, onChunk: () => void engine.close() },
  );
  await expect(closer).rejects.toMatchObject(CLOSED);
  const endings = (await Promise.all(waiting)).map(({ status }) => status);
  expect(endings).toContain("cancelled");
  expect(endings).not.toContain("failed");
});

test("a closed engine can be closed again, and refuses all else", async () => {
  const engine = await openEngine();
  await Promise.all([engine.close(), engine.close()]);
  await engine[Symbol.asyncDispose]();
  const calls = [
    engine.chat({ messages: user("Hi") }),
    engine.complete(LONG),
    engine.tokenize("Hi"),
    engine.detokenize([1]),
  ];
  for (const { reason } of await Promise.allSettled(calls)) expect(reason).toMatchObject(CLOSED);
  expect(engine.status()).toMatchObject({ state: "closed", enginePid: null, stats: null });
});

test("disposing of one engine leaves another running", async () => {
  const [first, second] = [await openEngine(), await openEngine()];
  const running = second.complete(LONG);
  await first[Symbol.asyncDispose]();
  expect(first.status().state).toBe("closed");
  expect((await running).usage.completion_tokens).toBe(500);
});

test("a signal stops an opening and a call, with its reason", async () => {
  const reason = new Error("No longer needed.");
  const signal = AbortSignal.abort(reason);
  await expect(Engine.open({ ...SMALL, model: await tinyModel() }, { signal })).rejects.toBe(reason);
  await expect((await openEngine()).complete(LONG, { signal })).rejects.toBe(reason);
});

test("a caller's bad body or throwing callback fails only that call", async () => {
  const engine = await openEngine();
  const neighbour = engine.complete(LONG);
  await expect(engine.complete({ prompt: [2 ** 32 + 1] })).rejects.toMatchObject({
    status: 400,
    param: "prompt[0]",
  });
  const onChunk = () => JSON.parse("{");
  await expect(engine.complete({ ...LONG, stream: true }, { onChunk })).rejects.toThrow(/JSON/);
  expect((await neighbour).usage.completion_tokens).toBe(500);
});

test.each([
  [{ slots: 0 }, /slots is 0/],
  [{ defaultMaxTokens: 1.5 }, /defaultMaxTokens is 1.5/],
  [{ model: undefined }, /model must name/],
  [{ lora: { tiny: "adapter.gguf" } }, /both named tiny/],
  [{ maxMemory: "2MiB" }, /over its budget/],
])("the options %j are refused", async (options, message) => {
  await expect(openEngine(options)).rejects.toThrow(message);
});
