// One attempt, against loopback receivers that misbehave.
import dns from "node:dns/promises";
import { once } from "node:events";
import { syncBuiltinESMExports } from "node:module";
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { parseNetwork } from "../../dist/webhook/destination.js";
import { WebhookHttpClient } from "../../dist/webhook/http-client.js";
import { startReceiver } from "../support/receiver.js";

const LONG_MS = 600_000;
let receiver;

beforeEach(async () => {
  receiver = await startReceiver();
});
afterEach(() => receiver.close());

function courierOf({ allowed = ["127.0.0.1"], timeoutMs = LONG_MS } = {}) {
  const httpClient = new WebhookHttpClient(allowed.map(parseNetwork), timeoutMs);
  onTestFinished(() => httpClient.close());
  return httpClient;
}

const post = (options, url = receiver.url) => courierOf(options).post(new URL(url), {}, "{}");

function fakeLookup(lookup) {
  const spy = vi.spyOn(dns, "lookup").mockImplementation(lookup);
  syncBuiltinESMExports();
  onTestFinished(() => {
    spy.mockRestore();
    syncBuiltinESMExports();
  });
  return spy;
}

test("a receiver that drops the connection is a failure with its cause", async () => {
  receiver.answer = (_, response) => void response.destroy();
  expect(await post()).toMatchObject({
    failure: "connection_failed",
    message: expect.stringMatching(/ECONNRESET/),
  });
});

test("so is one that has stopped listening", async () => {
  await receiver.close();
  expect((await post()).message).toMatch(/ECONNREFUSED/);
});

test("a receiver that hangs meets the deadline", async () => {
  receiver.answer = () => {};
  expect(await post({ timeoutMs: 200 })).toMatchObject({ statusCode: null, failure: "timeout" });
});

test("dripping headers does not extend the deadline", async () => {
  receiver.answer = (_, { socket }) => {
    socket.write("HTTP/1.1 200 OK\r\nx-slow: ");
    const drip = setInterval(() => socket.write("x"), 30);
    socket.on("close", () => clearInterval(drip));
  };
  expect(await post({ timeoutMs: 300 })).toMatchObject({ failure: "timeout" });
});

test("a body that never ends is cut off, and its status stands", async () => {
  let closed;
  receiver.answer = (_, response) => {
    const flood = setInterval(() => response.write(Buffer.alloc(16_384)), 1);
    closed = once(response, "close").then(() => clearInterval(flood));
  };
  expect(await post()).toMatchObject({ statusCode: 200, failure: null });
  await closed;
});

test("a redirect is not followed", async () => {
  receiver.answer = (_, response) => void response.writeHead(307, { location: "/elsewhere" }).end();
  expect(await post()).toMatchObject({ statusCode: 307, message: expect.stringMatching(/not followed/) });
  expect(receiver.calls.map((call) => call.path)).toEqual(["/"]);
});

test.each(["127.0.0.1", "0x7f.1", "localhost"])(
  "loopback as %s gets nothing unless allowed",
  async (host) => {
    const url = receiver.url.replace("127.0.0.1", host);
    expect(await post({ allowed: [] }, url)).toMatchObject({ failure: "destination_refused" });
    expect(receiver.calls).toEqual([]);
    expect(await post({}, url)).toMatchObject({ statusCode: 200 });
  },
);

test("the connection goes to the address that was checked, with no second lookup", async () => {
  const lookup = fakeLookup(async () => [{ address: "127.0.0.1", family: 4 }]);
  const url = new URL(receiver.url.replace("127.0.0.1", "hook.localhost"));
  expect(await post({}, url)).toMatchObject({ statusCode: 200 });
  expect(lookup).toHaveBeenCalledTimes(1);
  expect(receiver.calls[0].headers.host).toBe(url.host);
});

test("a name that hangs takes one lookup, however many wait for it", async () => {
  const lookup = fakeLookup(() => new Promise(() => {}));
  const httpClient = courierOf({ timeoutMs: 100 });
  const url = new URL(receiver.url.replace("127.0.0.1", "stuck.localhost"));
  const answers = await Promise.all([1, 2, 3].map(() => httpClient.post(url, {}, "{}")));
  expect(answers.map((answer) => answer.failure)).toEqual(["timeout", "timeout", "timeout"]);
  expect(lookup).toHaveBeenCalledTimes(1);
});
