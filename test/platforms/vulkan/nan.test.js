// One input's NaN on Mesa's software device.
import { expect, test } from "vitest";
import { BAD_TOKEN, spoiledModel, testEncoderNan } from "../../engine/nan-suite.js";
import { randomTokens, softwareGpus } from "../../engine/sessions.js";
import { openSupervisor, requestOf } from "../../support/engines.js";

testEncoderNan(1);

test("a decoder's job with a NaN inside its prompt fails alone, and changes no other's answer", async () => {
  const options = { device: "vulkan", context: 128, kvTokens: 256, stepTokens: 32, hangTimeoutMs: 600_000 };
  const { runner } = await openSupervisor({
    ...options,
    model: await spoiledModel("llama"),
    env: softwareGpus(1),
  });
  const answerTo = async (prompt) => {
    const { result, error } = await runner.run(requestOf({ prompt, max_tokens: 8, temperature: 0 }));
    return result?.choices[0].text ?? error.status;
  };
  const [first, last] = [randomTokens(1, 10), randomTokens(3, 10)];
  const spoiled = randomTokens(2, 10).with(4, BAD_TOKEN);
  const alone = [await answerTo(first), await answerTo(last)];
  expect(alone).toEqual([expect.any(String), expect.any(String)]);
  expect(await Promise.all([first, spoiled, last].map(answerTo))).toEqual([alone[0], 500, alone[1]]);
});
