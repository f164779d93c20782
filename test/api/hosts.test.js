// A server with no key, called as a browser would call it for another site's page. Every request goes to the test's own
// server on loopback: the names below are only headers.
import { once } from "node:events";
import { request } from "node:http";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, expect, test } from "vitest";
import { plateau, startFleet } from "../support/service.js";

let fleet, port;

beforeAll(async () => {
  fleet = await startFleet({ workers: 0, env: { PLATEAU_ALLOWED_HOST: "Plateau.Example,api" } });
  port = new URL(fleet.url).port;
});
afterAll(() => fleet?.stop());

/** `fetch` would not send a Host of our choice. */
async function send(method, path, headers) {
  const [response] = await once(request(fleet.url + path, { method, headers }).end(), "response");
  return { status: response.statusCode, body: await text(response) };
}

test.each([
  ["host", "rebound.example"],
  ["origin", "https://other.example"],
])("a foreign %s is refused on every route but the probes", async (header, value) => {
  const { paths } = (await fleet.call("GET", "/docs/json")).body;
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.keys(methods).map((method) => [method.toUpperCase(), path.replace(/\{.*?\}/g, "x")]),
  );
  const pages = ["/", "/status/fleet", "/status/overview", "/docs", "/docs/json", "/none"];
  const served = [];
  for (const [method, path] of [...routes, ...pages.map((page) => ["GET", page])]) {
    const { status, body } = await send(method, path, { [header]: value });
    if (status !== 403) served.push([path, status]);
    else expect(JSON.parse(body).error.code).toBe(`${header}_not_allowed`);
  }
  expect(served).toEqual([
    ["/healthz", 200],
    ["/readyz", 200],
  ]);
});

test.each([
  [{ host: "localhost.rebound.example" }, /--allowed-host localhost\.rebound\.example,/],
  [{ host: "127.0.0.1.rebound.example:8080" }, /--allowed-host 127\.0\.0\.1\.rebound\.example,/],
  [{ host: "sub.plateau.example" }, /--allowed-host sub\./],
  [{ host: "rebound.example", origin: "http://rebound.example" }, /The Host/],
  [{ host: "not a name" }, /with an --api-key/],
  [{ origin: "null" }, /with an --api-key/],
  [{ origin: "http://192.0.2.1" }, /The Origin/],
  [{ host: "localhost:8080", origin: "http://localhost:3000" }, /--allowed-host localhost,/],
])("%j is refused, with the way to allow it", async (headers, message) => {
  expect(await send("GET", "/v1/jobs", headers)).toEqual({
    status: 403,
    body: expect.stringMatching(message),
  });
});

test("a page cannot upload a file with a form, and the server's own page can", async () => {
  const upload = (origin) => {
    const body = new FormData();
    body.set("purpose", "batch");
    body.set("file", new Blob(["{}\n"]), "rows.jsonl");
    return fetch(`${fleet.url}/v1/files`, { method: "POST", body, headers: { origin } });
  };
  expect((await upload("https://other.example")).status).toBe(403);
  expect((await fleet.call("GET", "/v1/files")).body.data).toEqual([]);
  expect((await upload(fleet.url)).status).toBe(200);
});

test.each(["localhost", "LOCALHOST.", "127.0.0.1", "[::1]", "192.0.2.1", "plateau.example", "api"])(
  "%s is served, with or without its own page as the Origin",
  async (name) => {
    const host = `${name}:${port}`;
    for (const headers of [{ host }, { host, origin: `http://${host}` }])
      expect((await send("GET", "/v1/jobs", headers)).status).toBe(200);
  },
);

test("an allowed name's page is served through a proxy that rewrites the Host", async () => {
  expect((await send("GET", "/v1/jobs", { origin: "https://plateau.example" })).status).toBe(200);
});

test("--allowed-host takes a name, and says so of a URL", async () => {
  const api = plateau(["api", "--redis", fleet.redisUrl, "--allowed-host", "https://plateau.example"]);
  expect(await api.exited).toBe(1);
  expect(api.output()).toMatch(/no scheme, port or wildcard/);
});
