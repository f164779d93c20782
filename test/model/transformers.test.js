// Real weights, unquantized, against transformers and PEFT: SmolLM2-135M-Instruct and flan-t5-small.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { prepareAdapter } from "../../dist/model/prepare.js";
import { Engine } from "../../dist/runner/engine.js";
import { DEVICE } from "../support/device.js";
import { realModel, t5Model } from "../support/models.js";
import { peftAdapter } from "../support/models-checkpoints.js";
import {
  expectBeams,
  expected,
  expectGreedy,
  meanDifference,
  NEAR_TIE,
  openSession,
  scoreDifference,
  TOLERANCE,
} from "./compare.js";

async function withAdapter(modelPath, adapter) {
  const adapterPaths = [await prepareAdapter(await peftAdapter(adapter), modelPath)];
  return openSession(modelPath, { adapterPaths, slots: 16 });
}

describe("SmolLM2", () => {
  const { chats, beams, scored, adapted } = expected("smollm2");
  let session;
  beforeAll(async () => {
    session = await withAdapter(await realModel("F32"), "smollm2");
  });
  afterAll(() => session?.close());

  test("answers 20 conversations with the same greedy tokens", async ({ annotate }) => {
    expect(chats).toHaveLength(20);
    await annotate(await expectGreedy(session, chats));
  });

  test("finds the same beams", async ({ annotate }) => {
    await annotate(await expectBeams(session, beams));
  });

  test("scores as PEFT does with an adapter, beside the same prompts without one", async ({ annotate }) => {
    const [plain, changed] = [scored, adapted].map((cases) => cases.flatMap(({ logprobs }) => logprobs));
    expect(meanDifference(plain, changed)).toBeGreaterThan(10 * TOLERANCE);
    const differences = await Promise.all([
      scoreDifference(session, scored),
      scoreDifference(session, adapted, { adapter: 0 }),
    ]);
    expect(Math.max(...differences)).toBeLessThan(TOLERANCE);
    await annotate(
      `within ${differences[0].toFixed(4)} without the adapter, ${differences[1].toFixed(4)} with it`,
    );
  });
});

describe("flan-t5-small", () => {
  const { greedy, beams, adapted } = expected("flan-t5");
  let session;
  beforeAll(async () => {
    session = await withAdapter(await t5Model(), "flan-t5");
  });
  afterAll(() => session?.close());

  test("gives the same greedy tokens", async ({ annotate }) => {
    await annotate(await expectGreedy(session, greedy));
  });

  test("finds the same beams", async ({ annotate }) => {
    await annotate(await expectBeams(session, beams));
  });

  test("answers as PEFT does with an adapter", async ({ annotate }) => {
    await annotate(await expectGreedy(session, adapted, { adapter: 0 }));
    await expect(expectGreedy(session, adapted)).rejects.toThrow(/less than/);
  });

  test("turns text into the same text", async () => {
    const engine = await Engine.open({
      model: await t5Model(),
      device: DEVICE,
      threads: 1,
      slots: 4,
      context: 64,
    });
    const firm = greedy.filter(({ margins }) => Math.min(...margins) > NEAR_TIE);
    const body = { prompt: firm.map(({ text }) => text), temperature: 0, max_tokens: 24 };
    const { choices } = await engine.complete(body).finally(() => engine.close());
    expect(choices.map(({ text }) => text)).toEqual(firm.map(({ answer }) => answer));
  });
});
