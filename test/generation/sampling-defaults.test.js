// A checkpoint's generation_config.json sets what a request leaves out. The same weights without one are the reference.
import { expect, test } from "vitest";
import { samplingDefaultsOf } from "../../dist/model/gguf/sampling-defaults.js";
import { scratchFolder } from "../model/scratch.js";
import { openEngine } from "../support/engines.js";
import { checkpointFiles, writeFolder } from "../support/models-checkpoints.js";

const NEUTRAL = { temperature: 1, top_k: 0, top_p: 1, min_p: 0, repetition_penalty: 1 };

async function engineWith(generationConfig) {
  const [model, cacheDir] = [scratchFolder(), scratchFolder()];
  await writeFolder(model, {
    ...(await checkpointFiles("qwen3")),
    "generation_config.json": generationConfig,
  });
  return openEngine({ model, cacheDir });
}

async function writerWith(generationConfig) {
  const engine = await engineWith(generationConfig);
  const body = { prompt: "Once", seed: 7, n: 4, max_tokens: 48, ignore_eos: true };
  return async (fields) => (await engine.complete({ ...body, ...fields })).choices.map(({ text }) => text);
}

test.each([{ temperature: 0.6 }, { top_k: 3 }, { top_p: 0.5 }, { min_p: 0.3 }, { repetition_penalty: 1.8 }])(
  "%j holds unless the request has that field",
  async (setting) => {
    const [plain, tuned] = [await writerWith({}), await writerWith(setting)];
    expect(await tuned({})).toEqual(await plain(setting));
    expect(await tuned({})).not.toEqual(await plain({}));
    expect(await tuned(NEUTRAL)).toEqual(await plain({}));
  },
);

test("beams stay greedy", async () => {
  const [plain, tuned] = [await writerWith({}), await writerWith({ temperature: 1.9 })];
  expect(await tuned({ num_beams: 4 })).toEqual(await plain({ num_beams: 4 }));
});

test("a response repeats the settings that it ran with", async () => {
  const engine = await engineWith({ temperature: 0.6, top_p: 0.95 });
  const response = await engine.respond({ input: "Hi", max_output_tokens: 16, top_p: 0.5 });
  expect(response).toMatchObject({ temperature: 0.6, top_p: 0.5 });
});

test("a GGUF file's settings read as they were written, and those that no sampler could use are left out", () => {
  const read = (settings) =>
    samplingDefaultsOf({
      metadata: new Map(Object.entries(settings).map(([name, value]) => [`general.sampling.${name}`, value])),
    });
  expect(read({ temp: Math.fround(0.6), top_k: 20 })).toEqual({ ...NEUTRAL, temperature: 0.6, top_k: 20 });
  expect(read({ temp: Number.NaN, top_k: -1, top_p: 95, min_p: "low", penalty_repeat: 0 })).toEqual(NEUTRAL);
});
