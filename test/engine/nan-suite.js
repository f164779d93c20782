// One input that gives NaN fails alone, also where llama.cpp's kernels run a step's prompts as one.
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { engineJob } from "../../dist/check/jobs.js";
import { modelContent, recipeOf } from "../../dist/check/models/generate.js";
import { HYBRIDS } from "../../dist/check/models/hybrids.js";
import { writeGguf } from "../../dist/model/gguf/writer.js";
import { scratchFolder } from "../model/scratch.js";
import { openSession, randomTokens } from "./sessions.js";

export const BAD_TOKEN = 500;
const CONTEXT = 128;
const POOLINGS = { mean: 1, first: 2 };

/** A generated model in which the embedding of `BAD_TOKEN` is NaN. A hybrid is in Q8_0, and any other in F32. */
export async function spoiledModel(architecture, pooling) {
  const sizes = architecture in HYBRIDS && { layers: 4, width: 128, type: "Q8_0" };
  const recipe = recipeOf({ architecture, context: CONTEXT, ...sizes });
  const { metadata, tensors } = modelContent(recipe);
  const table = tensors.get("token_embd.weight");
  const [bytes] = table.pieces();
  // Bytes of all ones are NaN, as floats and as the scales of blocks.
  const rowBytes = bytes.length / recipe.vocabularySize;
  bytes.fill(0xff, BAD_TOKEN * rowBytes, (BAD_TOKEN + 1) * rowBytes);
  tensors.set("token_embd.weight", { ...table, pieces: () => [bytes] });
  const path = join(scratchFolder(), "spoiled.gguf");
  await writeGguf(path, { ...metadata, [`${architecture}.pooling_type`]: pooling }, tensors);
  return path;
}

async function embed(session, prompt) {
  let vector;
  const onMeasures = (values) => (vector = [...values]);
  const { code } = await session.submit(engineJob(prompt, { maxTokens: 0 }), { onMeasures, onProgress() {} });
  return { code, vector };
}

/** Adds the tests to the current suite. With no `gpus`, they run on ggml's CPU kernels, as arm64 does. */
export function testEncoderNan(gpus) {
  test.each(["mean", "first"])(
    "an encoder's input that gives NaN fails alone, with %s pooling",
    async (pooling) => {
      const modelPath = await spoiledModel("bert", POOLINGS[pooling]);
      vi.stubEnv("PLATEAU_CPU_KERNELS", "ggml");
      const session = await openSession({ modelPath, gpus, slots: 4, context: CONTEXT, stepTokens: CONTEXT });
      onTestFinished(() => session.close());
      await session.load();
      const prompts = [randomTokens(1, 30), [...randomTokens(2, 29), BAD_TOKEN], randomTokens(3, 30)];
      const together = await Promise.all(prompts.map((prompt) => embed(session, prompt)));
      expect(together.map(({ code }) => code)).toEqual(["", "invalid_logits", ""]);
      for (const at of [0, 2]) expect(together[at]).toEqual(await embed(session, prompts[at]));
    },
  );
}
