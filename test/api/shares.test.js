// No owner can use up a limit that the others need too, and a 429 says whose limit it is.
import { once } from "node:events";
import { connect } from "node:net";
import { afterEach, expect, onTestFinished, test } from "vitest";
import { Producer } from "../../dist/index.js";
import { cancelJob, SMALL_FLAGS, tokens } from "../support/jobs.js";
import { keyOf, startSharedFleet } from "../support/owners.js";
import { until } from "../support/processes.js";
import { startFleet } from "../support/service.js";

const URL = "/v1/completions";
const MIB = 2 ** 20;
let fleet;

afterEach(() => fleet?.stop());

/** Its worker has come and gone, so nothing that is sent ends. */
async function startIdle(...apiFlags) {
  fleet = await startSharedFleet({ apiFlags, workerFlags: SMALL_FLAGS });
  await fleet.workers[0].stop();
  return fleet;
}

const send = (caller, body = tokens(1)) => caller.call("POST", "/v1/jobs", { url: URL, body });

async function untilRefused(attempt) {
  const accepted = [];
  while (accepted.length < 500) {
    const { status, body } = await attempt();
    if (status === 429) return { accepted, ...body.error };
    expect(status).toBeLessThan(300);
    accepted.push(body);
  }
  throw new Error("Nothing was refused.");
}

test("an owner may have nine tenths of --max-waiting, and gets a place back when a job ends", async () => {
  const { alice, bob } = await startIdle("--max-waiting", 20);
  const own = await untilRefused(() => send(alice));
  expect(own.accepted).toHaveLength(18);
  expect(own).toMatchObject({
    code: "queue_full",
    message: expect.stringMatching(/"alice" has 18 .*--max-waiting-per-owner/),
  });
  const producer = await Producer.connect({ redis: fleet.redisUrl, owner: "alice" });
  onTestFinished(() => producer.close());
  await expect(producer.submit({ url: URL, body: tokens(1) })).rejects.toMatchObject({
    message: own.message,
  });

  await cancelJob(alice, own.accepted[0].id);
  expect((await send(alice)).status).toBe(202);
  const all = await untilRefused(() => send(bob));
  expect(all.accepted).toHaveLength(2);
  expect(all.message).toMatch(/all owners together \(--max-waiting\)/);
});

test("lists of 2,048 streamed prompts cannot reserve all of --max-stored", async () => {
  const { alice, bob } = await startIdle();
  const prompt = Array(2048).fill("a");
  let refusal;
  for (const max_tokens of [256, 16, 1])
    refusal = await untilRefused(() => send(alice, { prompt, max_tokens, stream: true }));
  expect(refusal).toMatchObject({
    code: "storage_full",
    message: expect.stringMatching(/"alice" .*--max-stored-per-owner/),
  });
  expect((await send(bob, { prompt, max_tokens: 64, stream: true })).status).toBe(202);
});

test("the flags set the shares, a batch's window counts in its owner's, and deleting gives all of it back", async () => {
  const { alice, bob } = await startIdle("--max-stored-per-owner", "1MiB", "--max-waiting-per-owner", 400);
  const tooLarge = await send(bob, tokens(500, { logprobs: 20, n: 4 }));
  expect([tooLarge.status, tooLarge.body.error.message]).toEqual([
    400,
    expect.stringContaining("--max-stored-per-owner"),
  ]);

  const batch = await alice.submitBatch(Array(500).fill(tokens(400)));
  const totals = () => fleet.redis.client.hgetall("{plateau}:totals");
  await until(async () => Number((await totals())["bytes:alice"]) > MIB / 5, "the window to fill");
  const [alices, bobs] = [
    await untilRefused(() => send(alice, tokens(400))),
    await untilRefused(() => send(bob, tokens(400))),
  ];
  expect(alices.accepted.length).toBeLessThan(0.85 * bobs.accepted.length);

  await alice.call("POST", `/v1/batches/${batch.id}/cancel`);
  for (const [caller, { accepted }] of [
    [alice, alices],
    [bob, bobs],
  ])
    for (const { id } of accepted) await caller.call("DELETE", `/v1/jobs/${id}`);
  await until(async () => (await totals()).bytes === "0");
  expect(await totals()).toEqual({ bytes: "0" });
  expect(await fleet.redis.client.keys("{plateau}:l*")).toEqual([]);
});

test("a single owner has all of a limit, under any number of keys", async () => {
  const apiFlags = [
    "--max-waiting",
    10,
    "--api-key",
    "shop=old",
    "--api-key",
    "shop=new",
    "--operator-key",
    "watch",
  ];
  fleet = await startFleet({ apiFlags, key: "new", workerFlags: SMALL_FLAGS });
  await fleet.workers[0].stop();
  expect((await untilRefused(() => send(fleet))).accepted).toHaveLength(10);
});

/** A request whose body never comes. It resolves once the API has begun on it. */
async function stall(owner, bytes) {
  const socket = connect(new globalThis.URL(fleet.url).port, "127.0.0.1");
  onTestFinished(() => socket.destroy());
  const headers = [
    `authorization: Bearer ${keyOf(owner)}`,
    "content-type: application/json",
    `content-length: ${bytes}`,
  ];
  socket.write(
    ["POST /v1/jobs HTTP/1.1", "host: here", "expect: 100-continue", ...headers, "", ""].join("\r\n"),
  );
  await once(socket, "data");
  return socket;
}

test("one owner's stalled uploads do not keep another's largest body waiting", async () => {
  const { bob } = await startIdle();
  const stalled = [];
  for (let count = 0; count < 12; count++) stalled.push(await stall("alice", 4 * MIB));
  for (let count = 0; count < 3; count++)
    expect((await send(bob, tokens(1, { prompt: "a".repeat(4 * MIB - 1024) }))).status).toBe(202);
  // Without a share, Bob's turn would come only when the API had given up on some of these.
  expect(stalled.filter((socket) => socket.closed || socket.readableEnded)).toEqual([]);
});

test("an owner has a share of the open requests", async () => {
  const { alice, bob } = await startIdle("--max-connections", 10);
  for (let count = 0; count < 9; count++) await stall("alice", 100);
  const { status, body } = await alice.call("GET", "/v1/jobs");
  expect([status, body.error.message]).toEqual([429, expect.stringMatching(/"alice" has 9 requests open/)]);
  expect((await bob.call("GET", "/v1/jobs")).status).toBe(200);
});

test("an owner has a share of the stored files, which a restart counts again, and of the open batches", async () => {
  const { alice, bob } = await startIdle("--max-stored-files", "10KB", "--max-open-batches", 10);
  const row = JSON.stringify({ custom_id: "0", method: "POST", url: URL, body: tokens(1) });
  async function upload(owner) {
    const body = new FormData();
    body.set("purpose", "batch");
    body.set("file", new Blob([row.padEnd(1000)]), "rows.jsonl");
    const headers = { authorization: `Bearer ${keyOf(owner)}` };
    const response = await fetch(`${fleet.url}/v1/files`, { method: "POST", headers, body });
    return { status: response.status, body: await response.json() };
  }
  const files = await untilRefused(() => upload("alice"));
  expect(files.accepted).toHaveLength(9);
  expect(files.message).toMatch(/"alice" .*share of --max-stored-files/);
  await fleet.api.restart();
  expect((await upload("alice")).body.error.message).toBe(files.message);
  const bobsFile = (await upload("bob")).body;

  const start = (caller, { id }) => caller.call("POST", "/v1/batches", { input_file_id: id, endpoint: URL });
  const batches = await untilRefused(() => start(alice, files.accepted[0]));
  expect(batches.accepted).toHaveLength(9);
  expect(batches.message).toMatch(/"alice" .*share of --max-open-batches/);
  expect((await start(bob, bobsFile)).status).toBe(200);
});
