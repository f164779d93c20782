// Greedy tokens that a GPU finds itself, on Mesa's software device. A job that asks for logprobs brings its whole
// rows to the host's sampler, so it shows what the answer must be.
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { modelContent, recipeOf } from "../../../dist/check/models/generate.js";
import { writeGguf } from "../../../dist/model/gguf/writer.js";
import { DEFAULT_LIMITS } from "../../../dist/protocol/limits.js";
import { compileReplyGrammar } from "../../../dist/tools/reply-grammar.js";
import { buildFaults, CLI, plateauCheck } from "../../check/command.js";
import { openSession, randomTokens, runJob, softwareGpus } from "../../engine/sessions.js";
import { scratchFolder } from "../../model/scratch.js";
import { faultEnv } from "../../support/faults.js";
import { hybridModel } from "../../support/models.js";

const SHAPE = { slots: 8, context: 64, kvTokens: 512, stepTokens: 16 };
/** No multiple of the windows in which a row's peak is found. */
const VOCABULARY_SIZE = 1000;
const SLOW = { timeout: 900_000 };

/** `edit(bytes, rowBytes)` may change the output matrix. */
async function modelWith(edit = () => {}) {
  const { metadata, tensors } = modelContent(recipeOf({ vocabularySize: VOCABULARY_SIZE }));
  const output = tensors.get("output.weight");
  const [bytes] = output.pieces();
  edit(bytes, bytes.length / VOCABULARY_SIZE);
  tensors.set("output.weight", { ...output, pieces: () => [bytes] });
  const path = join(scratchFolder(), "model.gguf");
  await writeGguf(path, metadata, tensors);
  return path;
}

async function load(modelPath, gpus = 1) {
  const session = await openSession({ ...SHAPE, modelPath, gpus });
  onTestFinished(() => session.close());
  await session.load();
  return session;
}

async function answersTo(session, jobs, more) {
  const start = (fields, at) =>
    runJob(session, randomTokens(at, 1 + 3 * at), { maxTokens: 12, ...fields, ...more });
  const ends = await Promise.all(jobs.map(start));
  expect(ends.map(({ ending }) => ending)).toEqual(jobs.map(() => "completed"));
  return ends.map(({ answers }) => answers);
}

test.for([
  { name: "a Llama on two devices", model: modelWith, gpus: 2 },
  { name: "a hybrid", model: () => hybridModel("lfm2", { width: 64, headSize: 32 }) },
])(
  "every kind of job in one batch answers as it does from whole rows: $name",
  SLOW,
  async ({ model, gpus }) => {
    const session = await load(await model(), gpus);
    // About half of the tokens fit it.
    const fields = { structured_outputs: { regex: "[ -~]{200}" } };
    const { grammar } = compileReplyGrammar({ fields, limits: DEFAULT_LIMITS }, "full");
    const jobs = [
      {},
      { sampling: { temperature: 1 } },
      { grammar },
      { choices: 2 },
      { sampling: { logitBias: [[65, 9]] } },
      { sampling: { presencePenalty: -9 } },
      {},
    ];
    const answers = await answersTo(session, jobs);
    expect(answers).toEqual(await answersTo(session, jobs, { logprobs: 0 }));
    expect(new Set(answers[0][0]).size).toBeGreaterThan(3);
    expect(answers[4][0]).toContain(65);
  },
);

test("a tie goes to the lower token", SLOW, async () => {
  const half = VOCABULARY_SIZE / 2;
  const session = await load(await modelWith((bytes, rowBytes) => bytes.copyWithin(half * rowBytes, 0)));
  const answers = await answersTo(session, [{}, {}, {}, {}]);
  expect(Math.max(...answers.flat(2))).toBeLessThan(half);
});

test.for([0, VOCABULARY_SIZE - 1])(
  "a NaN in the logit of token %d alone fails the job",
  SLOW,
  async (token) => {
    const spoil = (bytes, rowBytes) => bytes.fill(0xff, token * rowBytes, (token + 1) * rowBytes);
    expect(await runJob(await load(await modelWith(spoil)), [1, 2], {})).toMatchObject({
      code: "invalid_logits",
    });
  },
);

test(
  "a greedy job never reads its row, so a NaN that is planted after the step does not reach it",
  SLOW,
  async () => {
    const modelPath = await modelWith();
    for (const [name, value] of Object.entries(await faultEnv({ nanOnToken: 301 }))) vi.stubEnv(name, value);
    const session = await load(modelPath);
    expect(await runJob(session, [5, 301], {})).toMatchObject({ ending: "completed" });
    expect(await runJob(session, [5, 301], { logprobs: 0 })).toMatchObject({ code: "invalid_logits" });
  },
);

test.for([
  ["", true],
  ["greedy", false],
])("with the fault %j, `plateau check` passes the device's greedy tokens: %s", SLOW, async ([fault, ok]) => {
  const library = join(scratchFolder(), "faults.so");
  await buildFaults(library);
  const env = { ...softwareGpus(1), LD_PRELOAD: library, WRONG: fault };
  const { report } = await plateauCheck(CLI, ["--device", "vulkan", "--threads", "1", "--only", "greedy"], {
    env,
  });
  expect(report.checks[1]).toEqual({ name: "greedy", ok, detail: expect.stringMatching(/^96 tokens/) });
});
