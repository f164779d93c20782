// One input's NaN on ggml's own CPU kernels, which are all that arm64 has.
import { expect, onTestFinished, test, vi } from "vitest";
import { openEngine, requestOf } from "../support/engines.js";
import { BAD_TOKEN, spoiledModel, testEncoderNan } from "./nan-suite.js";
import { randomTokens } from "./sessions.js";

testEncoderNan(0);

test("in the library's Engine too, a decoder's job that gives NaN fails alone", async () => {
  vi.stubEnv("PLATEAU_CPU_KERNELS", "ggml");
  onTestFinished(() => vi.unstubAllEnvs());
  const engine = await openEngine({ model: await spoiledModel("llama"), context: 128 });
  const prompts = [[BAD_TOKEN, ...randomTokens(0, 99)], randomTokens(1, 100), randomTokens(2, 100)];
  const outcomes = await Promise.all(
    prompts.map((prompt) => engine.run(requestOf({ prompt, max_tokens: 2, temperature: 0 }))),
  );
  expect(outcomes.map(({ status }) => status)).toEqual(["failed", "completed", "completed"]);
});
