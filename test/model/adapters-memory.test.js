// Adapters leave nothing in the next job, and switching between them leaves memory flat.
import { expect, onTestFinished, test } from "vitest";
import { Supervisor } from "../../dist/runner/supervisor/supervisor.js";
import { DEVICE } from "../support/device.js";
import { t5Model, tinyAdapter, wideVocabularyModel } from "../support/models.js";
import { peftAdapter } from "../support/models-checkpoints.js";
import { complete, watchMemory } from "./memory.js";

const MIB = 2 ** 20;
/** The full run is 100. */
const BEAM_JOBS = Number(process.env.PLATEAU_TEST_BEAM_JOBS ?? 7);
/** Beams settle on a likely answer even when sampled, so different answers take different prompts. */
const PLACES = ["beach", "dock", "station", "camp", "farm", "tower", "bridge"];

async function open(options) {
  const runner = await Supervisor.open({ device: DEVICE, threads: 1, ...options });
  onTestFinished(() => runner.close());
  return runner;
}

test("500 switches among two adapters and none give a fresh engine's answers, in flat memory", async ({
  annotate,
}) => {
  const base = await wideVocabularyModel();
  const lora = { a: await tinyAdapter(1, { base }), b: await tinyAdapter(2, { base, rank: 16 }) };
  const options = { model: base, modelName: "none", lora, slots: 4, context: 256 };
  const names = ["a", "b", "none"];
  async function answer(runner, model) {
    const body = { model, prompt: "One prompt for all three.", temperature: 0, max_tokens: 3, logprobs: 0 };
    const [{ text, logprobs }] = (await complete(runner, body)).choices;
    return JSON.stringify([text, logprobs.token_logprobs]);
  }

  const fresh = {};
  for (const name of names) {
    // The engine without an adapter has never loaded one.
    const runner = await open({ ...options, lora: name in lora ? { [name]: lora[name] } : {} });
    fresh[name] = await answer(runner, name);
    await runner.close();
  }
  expect(new Set(Object.values(fresh)).size).toBe(3);

  const runner = await open(options);
  const memory = watchMemory(runner);
  for (let job = 0; job <= 500; job++) {
    expect(await answer(runner, names[job % 3]), `job ${job}`).toBe(fresh[names[job % 3]]);
    if (job === 8) memory.mark();
  }
  await annotate(memory.expectFlat(runner.status().plan.ceiling_bytes));
});

test("flan-t5-small with a PEFT adapter and 4 sampled beams stays flat under --max-memory", {
  timeout: 60_000 * BEAM_JOBS,
}, async ({ annotate }) => {
  const limitBytes = 426 * MIB;
  const lora = { tuned: await peftAdapter("flan-t5") };
  const runner = await open({ model: await t5Model("Q8_0"), lora, maxMemory: limitBytes, slots: 4 });
  const memory = watchMemory(runner);
  const sampling = { num_beams: 4, temperature: 0.8, top_p: 0.75, top_k: 40, max_tokens: 224 };
  const answers = new Set();
  let longest = 0;
  for (let job = 1; job <= BEAM_JOBS; job++) {
    // Prompts keep growing, and the longest answers come only after the mark.
    const story = `It was a calm day at ${PLACES[job % PLACES.length]} ${job}. `.repeat(1 + ((2 * job) % 20));
    const prompt = `Write a sentence about the sea. ${story}`;
    const ignore_eos = job % 12 === 4;
    const reply = await complete(runner, { model: "tuned", prompt, seed: job, ignore_eos, ...sampling });
    answers.add(reply.choices[0].text);
    longest = Math.max(longest, reply.usage.completion_tokens);
    if (job === 3) memory.mark();
  }
  await annotate(memory.expectFlat(limitBytes));
  expect(longest).toBe(224);
  expect(answers.size).toBeGreaterThan(Math.max(3, BEAM_JOBS / 4));
});
