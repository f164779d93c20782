import { once } from "node:events";
import { request } from "node:http";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { Dice } from "../support/dice.js";
import { eventsOf, idleWorker, post, tokens, workerWhere } from "../support/jobs.js";
import { startFleet } from "../support/service.js";
import { job, PAST_A_LIMIT } from "./bad-jobs.js";

const MIB = 2 ** 20;
const URL = "/v1/completions";
const FLAGS = ["--context", 512, "--kv-tokens", 1024, "--slots", 16, "--step-tokens", 64];
let fleet;
let enginePid;

beforeAll(async () => {
  fleet = await startFleet({ workerFlags: FLAGS });
  enginePid = (await workerWhere(fleet)).engine_pid;
});
afterAll(async () => {
  await idleWorker(fleet).finally(fleet.stop);
});
// No input may cost the engine a restart.
afterEach(async () => {
  expect((await fleet.run(tokens(2))).status).toBe("completed");
  const restarts = { crash: 0, hang: 0, ceiling: 0 };
  expect(await workerWhere(fleet)).toMatchObject({ engine_pid: enginePid, restarts });
});

const ids = (count) => Array.from({ length: count }, (_, index) => index % 256);
function expectRefusal({ status, body }, expectedStatus, cause) {
  expect(Object.keys(body.error ?? body).sort()).toEqual(["code", "message", "param", "type"]);
  expect(body.error.message).toMatch(cause);
  expect(status).toBe(expectedStatus);
}

test("200 jobs of mixed length all complete in a pool that holds about four", async () => {
  const dice = new Dice(5);
  const bodies = Array.from({ length: 200 }, () =>
    tokens(dice.int(1, 60), { prompt: Array.from({ length: dice.int(20, 420) }, () => dice.int(1, 500)) }),
  );
  const jobs = await Promise.all(bodies.map((body) => fleet.run(body)));
  for (const [index, { prompt, max_tokens }] of bodies.entries()) {
    const usage = { prompt_tokens: prompt.length, completion_tokens: max_tokens };
    const memory = { retained_bytes: 0 };
    expect(jobs[index]).toMatchObject({ status: "completed", attempts: 1, result: { usage }, memory });
  }
  await idleWorker(fleet);
});

describe("a submission is refused with its cause", () => {
  test.each([
    ["no body", "", 400, /body must be an object/],
    ["broken JSON", '{"url": ', 400, /not JSON/],
    ["a list", "[]", 400, /must be an object/],
    ["UTF-16", Buffer.from(`\ufeff${JSON.stringify(job())}`, "utf16le"), 400, /not UTF-8/],
    ["no url", { body: {} }, 400, /url is required/],
    ["another url", job({}, { url: "/v1/moderations" }), 400, /url must be/],
    ["a misspelt field", job({}, { webhook: "x" }), 400, /webhook is not a known field/],
    ["priority 0", job({}, { priority: 0 }), 400, /priority must be .*1 to 10/],
    ["a negative timeout", job({}, { timeout_seconds: -1 }), 400, /timeout_seconds/],
    ["large metadata", job({}, { metadata: { a: "x".repeat(17_000) } }), 400, /metadata has 17008 bytes/],
    ["an unknown model", job({ model: "gpt-4" }), 404, /"gpt-4" is not served.*tiny/],
    ["a field that would change the answer", job({ guided_grammar: "a" }), 400, /guided_grammar/],
    ["a negative token id", job({ prompt: [-1] }), 400, /prompt/],
    ["a token id past 32 bits", job({ prompt: [2 ** 32 + 1] }), 400, /prompt/],
    ["max_tokens 1e30", job({ max_tokens: 1e30 }), 400, /max_tokens/],
    ["an infinite number", JSON.stringify(job({ temperature: 7 })).replace("7", "1e999"), 400, /temperature/],
  ])("%s", async (_name, body, status, cause) => {
    expectRefusal(await fleet.call("POST", "/v1/jobs", body), status, cause);
  });

  test.each([
    ["/v1/jobs/job_0", 404, /no job/],
    ["/v1/jobs/meta", 404, /no job/],
    ["/v1/jobs/a:b/events", 404, /no job/],
    ["/v1/jobs/%zz", 400, /not a valid url/],
    ["/v1/jobs/job_0?wait=soon", 400, /wait must be a number/],
    ["/v1/jobs?limit=101", 400, /limit must be .*1 to 100/],
    ["/v1/jobs?after=1", 400, /after must be/],
    ["/v1/embeddings", 404, /no route GET/],
  ])("GET %s", async (path, status, cause) => {
    expectRefusal(await fleet.call("GET", path), status, cause);
  });

  test("curl's default content type", async () => {
    const headers = { "content-type": "application/x-www-form-urlencoded" };
    expectRefusal(await fleet.call("POST", "/v1/jobs", job(), headers), 415, /application\/json/);
  });
});

describe("what only the model can judge fails once, and names the cause", () => {
  test.each([
    ["a token id past the vocabulary", { prompt: [1, 512] }, /512/],
    ["a logit_bias past the vocabulary", { logit_bias: { 9999: 1 } }, /logit_bias.*9999/],
    ["an empty prompt", { prompt: "" }, /empty|no tokens/],
    ["a prompt over the context", { prompt: ids(513), max_tokens: 1 }, /513.*512|512.*513/],
    ["an answer one over the context", { prompt: ids(500), max_tokens: 13 }, /512/],
    ["more choices than the pool holds", { n: 8, max_tokens: 400 }, /1,?024/],
    ["a very long run of one character", { prompt: " ".repeat(3 * MIB) }, /512/],
  ])("%s", async (_name, fields, cause) => {
    const { body } = job(fields);
    const failed = await fleet.run(body);
    expect(failed).toMatchObject({ status: "failed", attempts: 1, error: { type: "invalid_request_error" } });
    expect(failed.error.message).toMatch(cause);
    for (const stream of [false, true])
      expectRefusal(await fleet.call("POST", URL, { ...body, stream }), 400, cause);
  });
});

describe("awkward input that is legal", () => {
  test.each([63, 64, 65, 511])("a prompt of %i tokens, in steps of 64", async (length) => {
    const { result } = await fleet.run(tokens(1, { prompt: ids(length) }));
    expect(result.usage).toMatchObject({ prompt_tokens: length, completion_tokens: 1 });
  });

  test("a byte-order mark, NUL and a lone surrogate", async () => {
    const text = JSON.stringify({ prompt: "a\u0000b\ud800", echo: true, max_tokens: 0 });
    const { body } = await fleet.call("POST", URL, `\ufeff${text}`);
    expect(body.choices[0].text).toBe("a\u0000b\ufffd");
  });

  test("a tiny temperature is greedy", async () => {
    const greedy = await fleet.run(tokens(20));
    const cold = await fleet.run(tokens(20, { temperature: 1e-40 }));
    expect(cold.result.choices).toEqual(greedy.result.choices);
  });

  test("characters split across tokens are streamed as they are returned", async () => {
    const logit_bias = { 226: 100, 130: 100, 172: 100 };
    const body = tokens(300, { logit_bias, temperature: 2, seed: 1 });
    const [{ text }] = (await fleet.run(body)).result.choices;
    expect(text).toMatch(/[€₂⬂⬬]/);
    const events = await eventsOf(await post(fleet, URL, { ...body, stream: true }));
    const pieces = events.slice(0, -1).map(({ data }) => JSON.parse(data).choices[0].text);
    expect(pieces.join("")).toBe(text);
    expect(pieces.every((piece) => piece.isWellFormed())).toBe(true);
  });
});

describe("input past a limit", () => {
  test.each(PAST_A_LIMIT)("%s is refused, and the limit is named", async (_name, body, status, cause) => {
    expectRefusal(await fleet.call("POST", "/v1/jobs", body), status, cause);
  });

  test.each([
    ["declared", { "content-length": 100 * MIB }, 10],
    ["undeclared", {}, 5 * MIB],
  ])("a body of %s length is refused before it ends", async (_name, headers, sentBytes) => {
    const call = request(`${fleet.url}/v1/jobs`, {
      method: "POST",
      headers: { "content-type": "application/json", ...headers },
    });
    call.write(Buffer.alloc(sentBytes, " "));
    const response = await new Promise((resolve, reject) => call.on("response", resolve).on("error", reject));
    call.destroy();
    expect(response.statusCode).toBe(413);
  });

  test("a large body waits while others fill the budget, and small ones pass", async () => {
    const headers = { "content-type": "application/json", "content-length": 4 * MIB, expect: "100-continue" };
    const stalled = Array.from({ length: 8 }, () =>
      request(`${fleet.url}/v1/jobs`, { method: "POST", headers }).on("error", () => {}),
    );
    await Promise.all(stalled.map((call) => once(call, "continue")));
    let answered = false;
    const large = fleet.call("POST", "/v1/jobs", " ".repeat(100_000)).finally(() => {
      answered = true;
    });
    for (let small = 0; small < 3; small++) expect((await fleet.run(tokens(2))).status).toBe("completed");
    expect(answered).toBe(false);
    for (const call of stalled) call.destroy();
    expectRefusal(await large, 400, /not JSON/);
  });
});
