import { afterAll, beforeAll, expect, test } from "vitest";
import { parseApiKeys } from "../../dist/api/auth.js";
import { readJob, SMALL_FLAGS, tokens } from "../support/jobs.js";
import { callerFor, plateau, startService } from "../support/service.js";

const KEYS = ["shop=old-secret", "shop=new-secret", "lab=lab-secret", "guest=guest-secret", "plain-secret"];
const JOB = { url: "/v1/completions", body: tokens(2) };
let service;
const as = (key) => callerFor(service.url, key);

beforeAll(async () => {
  service = await startService({ flags: SMALL_FLAGS, env: { PLATEAU_API_KEY: KEYS.join() } });
});
afterAll(() => service?.stop());

test("every route but the probes and the reference needs a key", async () => {
  const { paths } = (await service.call("GET", "/docs/json")).body;
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => [method.toUpperCase(), path.replace(/\{.*?\}/g, "x")]),
  );
  expect(routes.length).toBeGreaterThan(20);
  for (const key of [undefined, "old-secre", "shop=old-secret"]) {
    const open = [];
    for (const [method, path] of [...routes, ["GET", "/"], ["GET", "/status/fleet"]]) {
      if ((await as(key).call(method, path)).status !== 401) open.push(path);
    }
    expect(open).toEqual(["/healthz", "/readyz"]);
  }
  const { error } = (await service.call("GET", "/v1/jobs")).body;
  expect(error).toMatchObject({ type: "authentication_error", code: "invalid_api_key" });
});

test("a browser's password reads, and cannot write", async () => {
  expect((await service.call("GET", "/")).headers.get("www-authenticate")).toMatch(/^Basic/);
  const headers = { authorization: `Basic ${btoa("anyone:lab-secret")}` };
  expect((await service.call("GET", "/", undefined, headers)).status).toBe(200);
  expect((await service.call("POST", "/v1/jobs", JOB, headers)).status).toBe(401);
});

test("with a key, any Origin is served: a page that lacks the key can do nothing", async () => {
  const headers = { origin: "https://other.example" };
  expect((await as("lab-secret").call("GET", "/v1/jobs", undefined, headers)).status).toBe(200);
});

test("a job belongs to its owner, under any of the owner's keys", async () => {
  const job = await as("old-secret").run(JOB.body);
  for (const stranger of [as("guest-secret"), as("plain-secret")]) {
    expect((await stranger.call("GET", "/v1/jobs")).body.data).toEqual([]);
    for (const route of ["GET ", "GET /events", "POST /cancel", "POST /webhook", "DELETE "]) {
      const [method, tail] = route.split(" ");
      const { status, body } = await stranger.call(method, `/v1/jobs/${job.id}${tail}`);
      expect([route, status, body.error.code]).toEqual([route, 404, "job_not_found"]);
    }
  }
  expect(await readJob(as("new-secret"), job.id)).toEqual(job);
});

test("each owner has its own idempotency keys", async () => {
  const send = async (key) =>
    (await as(key).call("POST", "/v1/jobs", JOB, { "idempotency-key": "1" })).body.id;
  const id = await send("old-secret");
  expect(await send("new-secret")).toBe(id);
  expect(await send("lab-secret")).not.toBe(id);
});

test("the log holds no secret and no prompt", () => {
  expect(service.serve.output()).not.toMatch(/(old|new|lab|plain)-secret|Once/);
});

test("a host beyond this machine needs a key, and a false opt-out is none", async () => {
  const env = { PLATEAU_ALLOW_UNAUTHENTICATED: "false" };
  const api = plateau(["api", "--redis", `${service.dataDir}/none.sock`, "--host", "0.0.0.0"], { env });
  expect(await api.exited).toBe(1);
  expect(api.output()).toMatch(/^plateau: --host 0\.0\.0\.0 .*--api-key.*\n$/);
});

test("padding in a secret names no owner, and a key that could be a slip is refused", () => {
  const padded = `${"a".repeat(22)}==`;
  expect(parseApiKeys([padded, `shop=b${padded}`]).map(({ owner }) => owner)).toEqual(["default", "shop"]);
  for (const text of ["", "shop=", "two words"]) expect(() => parseApiKeys([text])).toThrow(/no secret/);
  expect(() => parseApiKeys(["a:b=secret"])).toThrow(/owner/);
  expect(() => parseApiKeys(["a=same", "b=same"])).toThrow(/share/);
});
