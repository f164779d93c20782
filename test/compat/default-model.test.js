// The default model has changed since releases 1 and 2, whose half-done batches may name none.
import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { DEFAULT_MODEL, EARLIER_DEFAULT_MODEL } from "../../dist/model/default-model.js";
import { startHub } from "../model/mock-hub.js";
import { tinyMixtral } from "../support/models.js";
import { restoreRun } from "./restore.js";
import { argumentsOf, CHOICES_RUNS, RELEASES } from "./scenario.js";

test("a batch that meets today's default model is told to name the earlier one", async () => {
  const [, repository, quantization] = DEFAULT_MODEL.split(":");
  const files = { [`stand-in-${quantization}.gguf`]: readFileSync(await tinyMixtral()) };
  const hub = await startHub({ [`${repository}@main`]: files });
  onTestFinished(hub.close);
  const { space } = restoreRun(RELEASES[1], CHOICES_RUNS.killed);
  const flags = [...argumentsOf(CHOICES_RUNS.killed), "--cache-dir", "cache", "--model", DEFAULT_MODEL];
  expect(await space.run(flags, { env: { HF_ENDPOINT: hub.url } })).toEqual({
    code: 1,
    output: expect.stringContaining(`add --model ${EARLIER_DEFAULT_MODEL}`),
  });
});
