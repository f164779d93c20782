// What an owner and an operator can find out: filters, timings, usage, the log and the two commands.
import { execFileSync } from "node:child_process";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Client } from "../../dist/index.js";
import { ENDLESS, eventsOf, longFlags, longModel, startEndless, tokens } from "../support/jobs.js";
import { generatedModel } from "../support/models.js";
import { keyOf, startSharedFleet, usageOf } from "../support/owners.js";
import { freePort, until } from "../support/processes.js";
import { plateau, startService } from "../support/service.js";

const SECRET = "my private words";
const OTHER = "org/other model:Q8_0";
const ESCAPE = "\u001b[2J";
let fleet, alice, bob, operator, client;
/** Alice's. */
const jobs = {};
let batch;
const replies = [];

beforeAll(async () => {
  fleet = await startSharedFleet({ model: await longModel(), workerFlags: longFlags(2) });
  await fleet.addWorker([
    "--model",
    await generatedModel({ name: "long", context: 65_536 }),
    "--model-name",
    OTHER,
  ]);
  ({ alice, bob, operator } = fleet);
  client = new Client({ baseUrl: fleet.url, apiKey: keyOf("alice") });
  const long = (body) => ({ ...body, model: "long" });

  jobs.completed = await alice.run(
    long(tokens(40, { prompt: ["Same start, one end", "Same start, other end"] })),
  );
  jobs.failed = await alice.run(long({ prompt: SECRET, max_tokens: 70_000 }), { metadata: { note: ESCAPE } });
  jobs.other = await alice.run(tokens(3, { model: OTHER }));
  jobs.expired = await alice.run(long(ENDLESS), { timeout_seconds: 0.05 });
  jobs.running = await startEndless(alice, { model: "long" });
  replies.push(jobs.completed.result, (await alice.call("POST", "/v1/completions", long(tokens(7)))).body);
  const stream = long(tokens(9, { stream: true, stream_options: { include_usage: true } }));
  const events = await eventsOf(new Response((await alice.call("POST", "/v1/completions", stream)).body));
  replies.push(JSON.parse(events.at(-2).data));
  batch = await alice.submitBatch(
    [tokens(5), tokens(6), { prompt: [9999] }, { prompt: SECRET, n: -1 }].map(long),
  );
  replies.push(...(await alice.finishedBatch(batch.id)).slice(0, 2).map(({ body }) => body));
});
afterAll(() => fleet?.stop());

async function listed(query) {
  const { status, body } = await alice.call("GET", `/v1/jobs?${new URLSearchParams(query)}`);
  return status === 200
    ? body.data.map(({ id }) => Object.keys(jobs).find((name) => jobs[name].id === id))
    : body.error;
}

describe("lists of jobs", () => {
  test.each([
    [{ status: "failed" }, ["failed"]],
    [{ status: "completed" }, ["other", "completed"]],
    [{ status: "in_progress" }, ["running"]],
    [{ status: "queued" }, []],
    [{ model: OTHER }, ["other"]],
    [{ model: "long" }, ["running", "expired", "failed", "completed"]],
    [{ model: "long", status: "completed" }, ["completed"]],
    [{ model: "lon" }, []],
    [{ status: "expired", _: 17 }, ["expired"]],
  ])("%j gives %j", async (query, names) => {
    expect(await listed(query)).toEqual(names);
  });

  test("a filtered list comes in pages, and the client takes the same filters", async () => {
    expect(await listed({ model: "long", limit: 2, after: jobs.running.id })).toEqual(["expired", "failed"]);
    const ids = [];
    for await (const { id } of client.list({ status: "completed", model: OTHER })) ids.push(id);
    expect(ids).toEqual([jobs.other.id]);
  });

  test("a filter that is not known is refused by name", async () => {
    expect(await listed({ status: "broken" })).toMatchObject({ code: "invalid_value", param: "status" });
    expect(await listed({ state: "failed" })).toMatchObject({ code: "unknown_field", param: "state" });
  });
});

test("a job's timings follow one another, and each is null until it is known", async () => {
  const { queued_ms, first_token_ms, total_ms } = jobs.completed.timings;
  expect([0, queued_ms, first_token_ms, total_ms]).toEqual(
    [0, queued_ms, first_token_ms, total_ms].sort((a, b) => a - b),
  );
  expect(first_token_ms).toBeLessThan(total_ms);
  expect(Math.abs(jobs.completed.finished_at - jobs.completed.created_at - total_ms / 1000)).toBeLessThan(1);
  expect(jobs.running.timings).toEqual({
    queued_ms: expect.any(Number),
    first_token_ms: null,
    total_ms: null,
  });
  expect(jobs.failed.timings).toEqual({
    queued_ms: jobs.failed.timings.total_ms,
    first_token_ms: null,
    total_ms: expect.any(Number),
  });
});

const sumOf = (read) => replies.reduce((sum, { usage }) => sum + read(usage), 0);

test("usage is the sum over the replies of jobs, direct calls, streams and batch rows", async () => {
  const days = await client.usage();
  expect(days).toEqual(await usageOf(alice));
  // The run may span midnight.
  const total = (model, field) => days.reduce((sum, day) => sum + (day.model === model ? day[field] : 0), 0);
  const fields = ["requests", "input_tokens", "cached_tokens", "output_tokens"];
  expect(fields.map((field) => total("long", field))).toEqual([
    replies.length,
    sumOf((usage) => usage.prompt_tokens),
    sumOf((usage) => usage.prompt_tokens_details.cached_tokens),
    sumOf((usage) => usage.completion_tokens),
  ]);
  expect(total("long", "cached_tokens")).toBeGreaterThan(0);
  expect(fields.map((field) => total(OTHER, field))).toEqual([1, 4, 0, 3]);
  expect(days[0].date).toBe(new Date(1000 * jobs.completed.finished_at).toISOString().slice(0, 10));
});

test("the metrics have that usage, and the gen_ai.server histograms", async () => {
  const value = (text, name, ...labels) =>
    text
      .split("\n")
      .filter(
        (line) =>
          line.startsWith(`${name}{`) && [...labels, 'model="long"'].every((label) => line.includes(label)),
      )
      .reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
  const text = await until(async () => {
    const { body } = await operator.call("GET", "/metrics");
    return value(body, "gen_ai_server_time_to_first_token_count") === replies.length && body;
  });
  expect(value(text, "plateau_usage_tokens_total", 'owner="alice"', 'type="output"')).toBe(
    sumOf((usage) => usage.completion_tokens),
  );
  expect(value(text, "plateau_usage_requests_total", 'owner="alice"')).toBe(replies.length);
  expect(
    value(text, "gen_ai_server_time_per_output_token_count", 'gen_ai_operation_name="text_completion"'),
  ).toBe(replies.length);
  expect(value(text, "gen_ai_server_request_duration_count", 'error_type="context_length_exceeded"')).toBe(1);
  expect(value(text, "plateau_backlog_requests", 'kind="job"')).toBe(1);
  execFileSync("promtool", ["check", "metrics"], { input: text });
});

test("a failed job and a batch with failed rows each get a log line, with no text in it", async () => {
  const [line] = await fleet.workers[0].printed(new RegExp(`.*${jobs.failed.id}.*`));
  expect(JSON.parse(line)).toMatchObject({
    level: "warn",
    owner: "alice",
    model: "long",
    code: "context_length_exceeded",
  });
  const [ofBatch] = await fleet.api.printed(new RegExp(`.*${batch.id}.*`));
  expect(Object.values(JSON.parse(ofBatch).causes).reduce((sum, rows) => sum + rows)).toBe(2);
  expect(fleet.workers[0].output() + fleet.api.output()).not.toContain(SECRET);
  expect(line).not.toContain(jobs.failed.error.message);
});

describe("who sees what", () => {
  const PRIVATE = () => ["alice", batch.id, batch.input_file_id, ...Object.values(jobs).map(({ id }) => id)];

  test("no route shows an owner another's name, jobs, batches or usage", async () => {
    const { paths } = (await bob.call("GET", "/docs/json")).body;
    const routes = Object.keys(paths).filter((path) => paths[path].get && !path.includes("{"));
    expect(routes).toEqual(expect.arrayContaining(["/v1/usage", "/metrics", "/v1/jobs", "/v1/batches"]));
    for (const path of [
      ...routes,
      "/v1/jobs?status=failed",
      "/v1/jobs?model=long",
      "/status/fleet",
      "/status/overview",
    ]) {
      const { status, body } = await bob.call("GET", path);
      const text = JSON.stringify(body);
      expect([path, status < 500, PRIVATE().filter((word) => text.includes(word))]).toEqual([path, true, []]);
    }
    expect((await bob.call("GET", "/status/overview")).body).toMatchObject({ failures: [], usage: [] });
    expect(await usageOf(bob)).toEqual([]);
    expect((await bob.call("GET", "/v1/usage?owner=alice")).status).toBe(403);
    expect((await bob.call("GET", `/v1/batches/${batch.id}`)).status).toBe(404);
  });

  test("an operator sees every owner's, and can neither send work nor read a result", async () => {
    const overview = JSON.stringify((await operator.call("GET", "/status/overview")).body);
    expect(PRIVATE().filter((word) => !overview.includes(word))).toEqual([]);
    expect(overview).not.toContain("choices");
    expect((await operator.call("GET", "/v1/usage?owner=alice")).body.data).toEqual(await usageOf(alice));
    for (const route of [
      "POST /v1/completions",
      "GET /v1/jobs",
      `GET /v1/jobs/${jobs.completed.id}`,
      "GET /v1/files",
    ])
      expect([route, (await operator.call(...route.split(" "))).status]).toEqual([route, 403]);
  });
});

describe("plateau jobs and plateau batches", () => {
  async function run(...args) {
    const env = { PLATEAU_SERVER: fleet.url, PLATEAU_API_KEY: keyOf("alice"), PLATEAU_MODEL: "for-serve" };
    const command = plateau(args, { env });
    return { code: await command.exited, text: command.output() };
  }
  const json = async (...args) => JSON.parse((await run(...args, "--json")).text);

  test("list, as a table and as JSON", async () => {
    const { text } = await run("jobs", "list", "--status", "failed");
    expect(text).toMatch(
      new RegExp(`^ID +STATUS.*\\n${jobs.failed.id} +failed +long .* context_length_exceeded\\n$`),
    );
    expect(await json("jobs", "list", "--model", "long", "--limit", 3)).toMatchObject([
      { id: jobs.running.id },
      jobs.expired,
      jobs.failed,
    ]);
    expect(await json("jobs", "list", "--status", "queued")).toEqual([]);
    expect((await run("batches", "list")).text).toMatch(new RegExp(`${batch.id} +completed .* 4 of 4 +2 `));
  });

  test("show the whole error, and no control character", async () => {
    const { text } = await run("jobs", "show", jobs.failed.id);
    expect(text).toContain(jobs.failed.error.message);
    expect(text).not.toContain(ESCAPE);
    expect(await json("jobs", "show", jobs.completed.id)).toEqual(jobs.completed);
    expect(await json("batches", "show", batch.id)).toEqual(await client.getBatch(batch.id));
  });

  test("cancel", async () => {
    // The other tests read the shared fleet as it is.
    const own = await startService({ model: await longModel(), flags: longFlags(2) });
    onTestFinished(own.stop);
    const cancel = async (kind, { id }) => (await run(kind, "cancel", id, "--server", own.url)).text;
    expect(await cancel("jobs", await startEndless(own))).toMatch(/Status +cancelled/);
    const endless = await own.submitBatch([ENDLESS]);
    expect(await cancel("batches", endless)).toMatch(/Status +cancel/);
    await until(async () => (await own.call("GET", `/v1/batches/${endless.id}`)).body.status === "cancelled");
  });

  test("say in one line why they cannot", async () => {
    const refusals = [
      await run("jobs", "show", "job_1"),
      await run("jobs", "list", "--api-key", "wrong"),
      await run("batches", "list", "--server", `http://127.0.0.1:${await freePort()}`),
    ];
    const lines = [/There is no job/, /key is not valid/, /Cannot reach .*ECONNREFUSED/];
    for (const [index, { code, text }] of refusals.entries())
      expect([code, text.trim().split("\n")]).toEqual([1, [expect.stringMatching(lines[index])]]);
  });
});
