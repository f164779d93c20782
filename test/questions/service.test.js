// /v1/systemone on every road into `plateau serve`, with real weights, and through TypeSafe's own SDK.
import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Client } from "../../dist/index.js";
import { PROMPT_VERSION, QuestionsReply, QUESTIONS_URL as url } from "../../dist/protocol/questions.js";
import { checkShape } from "../../dist/protocol/request-check.js";
import { bullmqAt } from "../support/bullmq.js";
import { SMALL_FLAGS } from "../support/jobs.js";
import { realModel } from "../support/models.js";
import { pythonPath } from "../support/python.js";
import { startService } from "../support/service.js";

const KEY = "key-of-the-questions-tests";
const animal = {
  type: "choice",
  instructions: "Which animal is it about?",
  criteria: { cat: null, horse: null, fish: null },
};
/** typesafe_calls.py asks the same. */
const body = {
  state: "The horse galloped across the field, with a rider in the saddle.",
  questions: {
    animal,
    size: { type: "score", instructions: "How large is the animal?", criteria: ["small", "large"] },
    pet: { type: "noul", instructions: "Is it a pet?" },
  },
};

let service;
let client;
let direct;

beforeAll(async () => {
  const flags = [...SMALL_FLAGS, "--model-name", "smol", "--api-key", KEY, "--queue", "mine"];
  service = await startService({ model: await realModel(), flags, key: KEY });
  client = new Client({ baseUrl: service.url, apiKey: KEY });
  direct = await client.ask(body);
});
afterAll(() => service?.stop());

test("a direct call has the documented reply and a receipt, and counts as usage", async () => {
  expect(checkShape(QuestionsReply, direct)).toMatchObject({
    model: "smol",
    prompt_version: PROMPT_VERSION,
    memory: { retained_bytes: 0 },
  });
  expect((await service.call("GET", "/docs/json")).body.paths).toHaveProperty([url]);
  const [before] = await client.usage();
  const { usage } = await client.ask(body);
  expect(await client.usage()).toMatchObject([
    {
      requests: before.requests + 1,
      input_tokens: before.input_tokens + usage.input_tokens,
      cached_tokens: before.cached_tokens + usage.input_tokens_details.cached_tokens,
      output_tokens: 0,
    },
  ]);
});

test("a level whose description has an integer over 2^53 is answered, and the legend keeps its digits", async () => {
  const size = { ...body.questions.size, criteria: [{ id: 12345678901234567891n }, "large"] };
  const { answers } = await client.ask({ ...body, questions: { size } });
  expect(answers.size.legend).toEqual({ 0: { id: "12345678901234567891" }, 1: "large" });
});

test("a hosted batch labels plain cases rightly, and the model means to answer with a label", async () => {
  const states = {
    cat: "The kitten purred on my lap, and then the cat chased a mouse.",
    horse: body.state,
    fish: "A salmon is a fish that swims up the river.",
  };
  const bodies = Object.values(states).map((state) => ({ state, questions: { animal } }));
  const rows = await service.finishedBatch((await service.submitBatch(bodies, url)).id);
  const answers = rows.map((row) => row.body.answers.animal);
  expect(answers.map(({ choice }) => choice)).toEqual(Object.keys(states));
  for (const { coverage } of answers) expect(coverage).toBeGreaterThan(0.25);
});

test("a job and an entry of an application's queue get the direct call's answers", async () => {
  const job = await client.wait((await client.submit({ url, body })).id);
  expect(job.result.answers).toEqual(direct.answers);
  const bullmq = bullmqAt(service.redisUrl);
  const entry = await bullmq.queue("mine").add("bare", body);
  expect((await entry.waitUntilFinished(bullmq.events("mine"), 60_000)).answers).toEqual(direct.answers);
});

test("typesafe-sdk works with only its base URL changed", async () => {
  const script = fileURLToPath(new URL("typesafe_calls.py", import.meta.url));
  const python = await pythonPath(["typesafe-sdk==0.7.6"]);
  const { stdout } = await promisify(execFile)(python, [script, service.url, KEY, body.state]);
  const seen = JSON.parse(stdout);
  expect(seen).toMatchObject({
    reply: { model: "smol", usage: { input_tokens: direct.usage.input_tokens, output_tokens: 0 } },
    request_id: expect.stringMatching(/^job_/),
    async_answers: seen.reply.answers,
    models: ["smol"],
    refusal: expect.stringContaining("maximum context length is 512"),
  });
  expect(Object.keys(seen.reply.answers)).toEqual(["animal", "size", "pet"]);
  expect(direct.answers).toMatchObject(seen.reply.answers);
});
