// Generated models that see, from their checkpoints to their logprobs, against transformers.
import { describe, expect, test } from "vitest";
import { Engine } from "../../dist/runner/engine.js";
import { openEngine, sharedRunner } from "../support/engines.js";
import { scene } from "../support/pictures.js";
import { SEEING_KINDS, seeingModel } from "../support/seeing-models.js";
import { expected } from "./compare.js";
import { GENERATED_CHATS } from "./seeing-cases.js";
import { chatOf, expectAnswers, promptOf } from "./seeing-compare.js";

const CHATS = await Promise.all(Object.values(GENERATED_CHATS).map((turns) => chatOf(turns)));

describe.each(SEEING_KINDS)("%s", (kind) => {
  const cases = expected("seeing")[kind].chats;
  // A step is shorter than a picture, so that pictures are cut between steps.
  const shared = sharedRunner(Engine, async () => ({
    model: (await seeingModel(kind)).path,
    stepTokens: 32,
  }));

  test("has transformers' prompts", async () => {
    const prompts = await Promise.all(CHATS.map((messages) => promptOf(shared.current, messages)));
    expect(prompts).toEqual(cases.map(({ prompt }) => prompt));
  });

  test("gives transformers' greedy answers and logprobs, which depend on the pictures' order", async ({
    annotate,
  }) => {
    await annotate(await expectAnswers(shared.current, CHATS, cases));
    await expect(expectAnswers(shared.current, [CHATS[1]], [cases[0]])).rejects.toThrow(/to be less than/);
  });
});

test("--max-image-tokens counts whole tiles, where the patches do not fill one", async () => {
  const model = (await seeingModel("smolvlm-2b")).path;
  const square = await chatOf([[scene(1, 200, 200)]]);
  const tilesWith = async (maxImageTokens) => {
    const prompt = await promptOf(await openEngine({ model, maxImageTokens }), square);
    return prompt.filter((token) => token === -9).length;
  };
  expect([await tilesWith(44), await tilesWith(45)]).toEqual([1, 5]);
});
