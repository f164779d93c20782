// `--server` while the fleet changes under a run, and with a password in its URL.
import { once } from "node:events";
import { rmSync } from "node:fs";
import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { realEmbedder } from "../support/encoders.js";
import { generatedModel } from "../support/models.js";
import { until } from "../support/processes.js";
import { plateau, startFleet } from "../support/service.js";
import { chatRow, jsonl, SMALL_ENGINE } from "./command.js";
import { batchesAt } from "./hosted.js";
import { inProcessWorkspace } from "./in-process.js";

async function setUp() {
  const fleet = await startFleet({ workerFlags: SMALL_ENGINE });
  onTestFinished(fleet.stop);
  const space = inProcessWorkspace();
  space.write("in.csv", "text\nOne\nTwo\nThree\n");
  const args = [
    "in.csv",
    "-o",
    "out.jsonl",
    "--prompt",
    "{{text}}",
    "--max-tokens",
    2,
    "--server",
    fleet.url,
  ];
  const run = (...flags) => space.run([...args, ...flags]);
  expect((await run("--limit", 1)).code).toBe(0);
  return { fleet, space, args, run };
}

const otherWeights = async (name) => ["--model", await generatedModel({ name, seed: 2 })];
const MODEL_CHANGED = { code: 1, output: expect.stringMatching(/the model changed/i) };

test("other weights under the same name are refused, whenever they come", async () => {
  const { fleet, space, args, run } = await setUp();
  const saved = () => [space.read("out.jsonl"), space.read("out.jsonl.progress")];

  // With no worker up, only the answers can tell.
  await fleet.workers[0].stop();
  const waiting = space.start(args);
  await waiting.printed(/The server runs the rows/);
  await fleet.addWorker(await otherWeights("tiny"));
  expect({ code: await waiting.exited, output: waiting.output() }).toEqual(MODEL_CHANGED);
  expect(waiting.output()).toContain("1 of 3 rows are saved");

  const before = saved();
  expect(await run()).toEqual(MODEL_CHANGED);
  expect(await run("--retry-failed")).toEqual(MODEL_CHANGED);
  space.write("in.csv", "text\nOne\nNew\n");
  expect(await run("--update")).toEqual(MODEL_CHANGED);
  expect(saved()).toEqual(before);

  await fleet.addWorker();
  expect(await run("--restart")).toEqual({
    code: 1,
    output: expect.stringContaining("serve different weights"),
  });
});

test("a run that names no model stays on its own while the fleet gains others, and is refused once that has gone", async () => {
  const { fleet, space, run } = await setUp();
  await Promise.all([
    fleet.addWorker(["--model", await realEmbedder("Q8_0"), "--context", 256]),
    fleet.addWorker(await otherWeights("other")),
  ]);
  expect(await run()).toEqual({ code: 0, output: expect.stringContaining("2 rows to run") });
  expect(space.results("out.jsonl").map(({ response }) => response.body.model)).toEqual(
    Array(3).fill("tiny"),
  );

  await fleet.workers[0].stop();
  await until(async () => (await fleet.call("GET", "/v1/workers")).body.data.length === 2);
  space.write("in.csv", "text\nOne\nNew\n");
  expect(await run("--update")).toEqual(MODEL_CHANGED);
});

test("of a batch that any release left on the server, only the answers to today's requests are kept", async () => {
  const { fleet, space, run } = await setUp();
  space.write("in.csv", "text\nA\nB\nC\nD\nE\nF\n");
  await run("--restart");
  const [header, ...lines] = space.results("out.jsonl.progress");
  const keyOf = (index) => lines.find(({ row }) => row === index).result.stamp;
  // A right and a wrong id from release 1, from release 2 and from today's, and then one past the last row.
  const sent = [
    '[0,2,"1"]',
    '[1,9,"2"]',
    JSON.stringify([2, 4, "3", keyOf(2)]),
    JSON.stringify([3, 5, "4", keyOf(0)]),
    `4 ${keyOf(4).digest}`,
    `5 ${keyOf(0).digest}`,
    `6 ${keyOf(0).digest}`,
  ].map((id) => chatRow(id, "Hi"));
  const batches = batchesAt(fleet.url);
  const { id, input_file_id, endpoint } = await batches.create(sent);
  const left = await batches.download((await batches.ended(id)).output_file_id);
  space.write(
    "out.jsonl.progress",
    jsonl([{ ...header, outputs: [] }, { note: { input_file_id, endpoint } }]),
  );
  rmSync(space.path("out.jsonl"));

  expect((await run()).code).toBe(0);
  const results = space.results("out.jsonl");
  expect(results.map((result) => left.findIndex((each) => each.id === result.id))).toEqual([
    0, -1, 2, -1, 4, -1,
  ]);
  expect(results.map(({ line }) => line)).toEqual([2, 3, 4, 5, 6, 7]);
});

test("a password in --server goes in a header, and into no message", async () => {
  const logins = [];
  const proxy = createServer((request) => {
    logins.push(request.headers.authorization);
    request.socket.destroy();
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => proxy.close());
  const host = `127.0.0.1:${proxy.address().port}`;
  const space = inProcessWorkspace();
  space.write("in.csv", "text\nOne\n");

  const batch = ["batch", "in.csv", "-o", "out.csv", "--prompt", "{{text}}"];
  const calls = [
    ...[batch, ["jobs", "list"], ["batches", "list"]].map((command) => [command, `me:hunter%402@${host}`]),
    // The slash ends the host, so what follows would be shown as a path.
    [batch, `${host}/hunter@${host}`],
  ];
  await Promise.all(
    calls.map(async ([command, server]) => {
      const child = plateau([...command, "--server", `http://${server}`], { cwd: space.folder });
      expect(await child.exited).toBe(1);
      expect(child.output()).not.toContain("hunter");
    }),
  );
  expect(logins).toEqual(Array(3).fill(`Basic ${btoa("me:hunter@2")}`));
});
