// Whatever copies or rewinds a hybrid's state gives what a plain run gives: one job alone that scores the same
// tokens from the start, and so does neither.
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { engineJob } from "../../dist/check/jobs.js";
import { Engine } from "../../dist/runner/engine.js";
import { sharedRunner, TINY } from "../support/engines.js";
import { HYBRID_ARCHITECTURES, hybridModel, tinyAdapter } from "../support/models.js";
import { BAD_TOKEN, spoiledModel } from "./nan-suite.js";
import { openSession, randomTokens, runJob } from "./sessions.js";

const SHAPE = { device: "cpu", slots: 4, context: 128, kvTokens: 1024, stepTokens: 32 };
const SCORING = { maxTokens: 0, promptLogprobs: 0 };
const PREFIX = randomTokens(100, 100);
const NOTHING_HELD = { stateBytesUsed: 0, kvTokensUsed: 0, auditFailures: 0 };

const sum = (values) => values.reduce((total, value) => total + value, 0);
const rowOn = (prefix, row) => [...prefix, row, ...randomTokens(row, 12)];

async function load(options) {
  const session = await openSession({ ...SHAPE, ...options });
  return { session, plan: await session.load() };
}

describe.each(HYBRID_ARCHITECTURES)("%s", (architecture) => {
  let session, plan;
  beforeAll(async () => {
    const modelPath = await hybridModel(architecture, { type: "Q8_0" });
    ({ session, plan } = await load({
      modelPath,
      adapterPaths: [await tinyAdapter(1, { base: modelPath })],
    }));
  });
  afterAll(() => session.close());

  /** The logprob of each of the tokens after the prompt. */
  async function plainScores(prompt, tokens, adapter = null) {
    const { scores } = await runJob(session, [...prompt, ...tokens], { ...SCORING, adapter });
    return scores.slice(-tokens.length);
  }

  test.each([100, 3])("running and waiting jobs compute a prefix of %i tokens once", async (length) => {
    const prompts = Array.from({ length: 11 }, (_, row) => rowOn(PREFIX.slice(0, length), row));
    const ends = await Promise.all(prompts.map((prompt) => runJob(session, prompt, { logprobs: 0 })));
    expect(ends.map((end) => end.kvTokensShared)).toEqual([0, ...Array(10).fill(length)]);
    for (const [row, { answers, logprobs }] of ends.entries())
      expect(logprobs[0]).toEqual(await plainScores(prompts[row], answers[0]));
  });

  test("scored prompts share a prefix and its scores", async () => {
    const prompts = [0, 1, 2, 3, 4, 5].map((row) => rowOn(PREFIX, row));
    const ends = await Promise.all(prompts.map((prompt) => runJob(session, prompt, SCORING)));
    expect(ends.map((end) => end.kvTokensShared)).toEqual([0, 99, 99, 99, 99, 99]);
    for (const [row, { scores }] of ends.entries())
      expect(scores).toEqual((await runJob(session, prompts[row], SCORING)).scores);
  });

  test("a prefix is shared within one owner and one adapter", async () => {
    const kinds = [{ adapter: null }, { adapter: 0 }, { adapter: null, owner: "other" }];
    const jobs = [...kinds, ...kinds].map((kind, row) => ({ ...kind, prompt: rowOn(PREFIX, row) }));
    const ends = await Promise.all(
      jobs.map(({ prompt, ...kind }) => runJob(session, prompt, { ...kind, logprobs: 0 })),
    );
    expect(ends.map((end) => end.kvTokensShared)).toEqual([0, 0, 0, 100, 100, 100]);
    for (const [row, { answers, logprobs }] of ends.entries())
      expect(logprobs[0]).toEqual(await plainScores(jobs[row].prompt, answers[0], jobs[row].adapter));
    expect(ends[1].logprobs[0]).not.toEqual(await plainScores(jobs[1].prompt, ends[1].answers[0]));
  });

  test("each choice goes on from the prompt's state", async () => {
    const fields = { choices: 4, logprobs: 0, sampling: { temperature: 1 } };
    const { answers, logprobs } = await runJob(session, PREFIX, fields);
    expect(new Set(answers.map(String)).size).toBe(4);
    for (const [choice, answer] of answers.entries())
      expect(logprobs[choice]).toEqual(await plainScores(PREFIX, answer));
  });

  test("beams find what a plain search finds", async () => {
    const [prompt, width, maxTokens] = [PREFIX.slice(0, 20), 3, 8];
    async function extensionsOf({ tokens, logprob }) {
      let top;
      const job = engineJob([...prompt, ...tokens], { maxTokens: 1, logprobs: width });
      await session.submit(job, { onProgress: ({ scores }) => (top = scores) });
      return [...top.topTokens].map((token, at) => ({
        tokens: [...tokens, token],
        logprob: logprob + top.topLogprobs[at],
      }));
    }
    let beams = [{ tokens: [], logprob: 0 }];
    for (let length = 0; length < maxTokens; length++) {
      const longer = [];
      for (const beam of beams) longer.push(...(await extensionsOf(beam)));
      beams = longer.sort((a, b) => b.logprob - a.logprob).slice(0, width);
    }
    const { answers } = await runJob(session, prompt, { beams: width, choices: width, maxTokens });
    expect(answers).toEqual(beams.map(({ tokens }) => tokens));
  });

  test("a probe is scored after the prompt and the tokens that it keeps", async () => {
    const probes = [0, 1].flatMap((choice) =>
      [8, 5, 5, 1, 0, 0].map((kept, at) => ({ choice, kept, tokens: randomTokens(at, 1 + (at % 3)) })),
    );
    const fields = { choices: 2, probeTokens: 3, sampling: { temperature: 1 } };
    const { answers, measures, stateBytesReserved } = await runJob(session, PREFIX, fields, { probes });
    for (const [at, { choice, kept, tokens }] of probes.entries()) {
      const plain = await plainScores([...PREFIX, ...answers[choice].slice(0, kept)], tokens);
      expect(measures[at]).toBeCloseTo(sum(plain), 4);
    }
    // Two choices and their checkpoint, of four slots and six spare sequences.
    expect(stateBytesReserved).toBe((3 / 10) * plan.state_bytes);
  });

  test("no state survives its job, however that ends", async () => {
    // Anything left in a state would change these.
    const firstScores = async () => (await runJob(session, [7], { choices: 4, logprobs: 0 })).logprobs;
    const before = await firstScores();
    const ends = await Promise.all(
      [...Array(12).keys()].map((row) => {
        const cancel = new AbortController();
        const hooks = row % 3 === 0 ? { signal: cancel.signal, onProgress: () => cancel.abort() } : {};
        return runJob(session, rowOn(PREFIX, row), { maxTokens: 15, beams: row % 3 || 1 }, hooks);
      }),
    );
    for (const end of ends) expect(end.stateBytesReserved).toBeGreaterThan(0);
    expect(sum(ends.map((end) => end.retainedBytes))).toBe(0);
    expect(await firstScores()).toEqual(before);
    await expect.poll(() => session.stats()).toMatchObject(NOTHING_HELD);
  });
});

describe("a schema on a hybrid", () => {
  const engine = sharedRunner(Engine, async () => ({
    device: "cpu",
    model: await hybridModel("qwen35", { type: "Q8_0" }),
  }));
  const complete = async (body) => (await engine.current.complete({ temperature: 0, ...body })).choices[0];

  async function plainScores(tokens) {
    const { logprobs } = await complete({
      prompt: [...PREFIX, ...tokens],
      echo: true,
      logprobs: 0,
      max_tokens: 0,
    });
    return logprobs.token_logprobs.slice(PREFIX.length);
  }

  test("leaves the same state whether its forced text enters in one step or token by token", async () => {
    const body = { prompt: PREFIX, guided_regex: "(the answer is [a-z]{3}, ){4}", max_tokens: 100 };
    const { text, logprobs } = await complete({ ...body, logprobs: 0 });
    expect((await complete(body)).text).toBe(text);
    const pieces = await Promise.all(
      Array.from({ length: TINY.endOfText }, (_, token) => engine.current.detokenize([token])),
    );
    const tokens = logprobs.tokens.map((piece) => pieces.indexOf(piece));
    expect(logprobs.token_logprobs).toEqual(await plainScores(tokens));
  });

  test("gives each value the confidence that its own tokens have", async () => {
    const values = ["x", "y", "z"];
    const weights = [];
    for (const value of values)
      weights.push(Math.exp(sum(await plainScores(await engine.current.tokenize(value, false)))));
    const { confidence } = await complete({ prompt: PREFIX, guided_choice: values, confidence: true });
    for (const [at, value] of values.entries())
      expect(Math.log(confidence[""][value])).toBeCloseTo(Math.log(weights[at] / sum(weights)), 4);
  });
});

test("a NaN in a state fails the jobs whose prompts hold its token, and changes no other", async () => {
  const { session } = await load({ modelPath: await spoiledModel("qwen35") });
  onTestFinished(() => session.close());
  const isBad = (row) => row % 4 === 1;
  const fields = { logprobs: 0, sampling: { logitBias: [[BAD_TOKEN, -100]] } };
  const prompts = Array.from({ length: 12 }, (_, row) =>
    rowOn(isBad(row) ? [...PREFIX, BAD_TOKEN] : PREFIX, row),
  );
  const ends = await Promise.all(prompts.map((prompt) => runJob(session, prompt, fields)));
  for (const [row, { code, logprobs, retainedBytes }] of ends.entries()) {
    expect({ code, retainedBytes }).toEqual({ code: isBad(row) ? "invalid_logits" : "", retainedBytes: 0 });
    if (!isBad(row)) expect(logprobs).toEqual((await runJob(session, prompts[row], fields)).logprobs);
  }
  await expect.poll(() => session.stats()).toMatchObject(NOTHING_HELD);
});

test("a hybrid that embeds gives the same vectors with a shared prefix as without", async () => {
  const LAST_TOKEN = 3;
  const { session } = await load({ modelPath: await spoiledModel("qwen35", LAST_TOKEN) });
  onTestFinished(() => session.close());
  const embed = (prompt) => runJob(session, prompt, { maxTokens: 0 });
  const prompts = [0, 1, 2, 3, 4, 5].map((row) => rowOn(PREFIX, row));
  const ends = await Promise.all(prompts.map(embed));
  expect(ends.map((end) => end.kvTokensShared)).toEqual([0, 100, 100, 100, 100, 100]);
  expect(new Set(ends.map((end) => String(end.measures))).size).toBe(6);
  for (const [row, { measures }] of ends.entries())
    expect(measures).toEqual((await embed(prompts[row])).measures);
});
