// What a start costs, counted: processes, modules and estimates.
import { execFile } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { FrameReader } from "../../dist/addon/channel.js";
import { openChildLink } from "../../dist/addon/link-child.js";
import { Session } from "../../dist/engine/session.js";
import { tinyModel } from "../support/models.js";
import { writeFolder } from "../support/models-checkpoints.js";
import { launch } from "../support/processes.js";
import { scratchFolder } from "./scratch.js";

const CLI = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));
const MODEL = await tinyModel();

/** Preloaded into a command. It prints a line for each engine process, and at the end the files that were loaded. */
const WITNESS = `
  const children = require("node:child_process");
  const { spawn } = children;
  children.spawn = (command, args, options) => {
    if (args.some((arg) => arg.endsWith("relay.js"))) console.log("ENGINE");
    return spawn(command, args, options);
  };
  require("node:module").syncBuiltinESMExports();
  process.on("exit", () => {
    const session = new (require("node:inspector").Session)();
    const urls = [];
    session.connect();
    session.on("Debugger.scriptParsed", ({ params }) => urls.push(params.url));
    session.post("Debugger.enable");
    require("node:fs").writeFileSync(__dirname + "/loaded.json", JSON.stringify(urls));
  });`;

async function witnessed(args, { files = {}, env = () => ({}) } = {}) {
  const folder = await writeFolder(scratchFolder(), { "witness.cjs": Buffer.from(WITNESS), ...files });
  const command = launch(process.execPath, ["--require", join(folder, "witness.cjs"), CLI, ...args], {
    cwd: folder,
    env: { LD_LIBRARY_PATH: "", ...env(folder) },
  });
  onTestFinished(() => command.stop());
  return {
    ...command,
    engines: () => command.output().match(/^ENGINE$/gm)?.length,
    modules: () =>
      JSON.parse(readFileSync(join(folder, "loaded.json"))).filter((url) => /^(file:)?\//.test(url)),
  };
}

const SERVE = ["serve", "--model", MODEL, "--threads", "1", "--kv-tokens", "1024"];
const hasGpuDriver = async () =>
  ["/dev/dri", "/dev/dxg", "/dev/nvidiactl"].some(existsSync) ||
  (await promisify(execFile)("/sbin/ldconfig", ["-p"])).stdout.includes("libcuda.so.1");

test("`serve` with no GPU starts one engine process, and loads few files of packages", async ({ skip }) => {
  skip(await hasGpuDriver(), "Each GPU driver gets its trials.");
  const serve = await witnessed([...SERVE, "--port", "0"]);
  await serve.printed(/Ready at/);
  expect(await serve.stop()).toBe(0);
  expect(serve.engines()).toBe(1);
  const ofPackages = serve.modules().filter((url) => /node_modules|vendor/.test(url));
  expect(ofPackages).toContainEqual(expect.stringContaining("fastify"));
  expect(ofPackages.length).toBeLessThan(200);
});

test("`serve` imports neither the API, BullMQ nor the operations before it can start its engine", async () => {
  const help = await witnessed(["serve", "--help"]);
  expect(await help.exited).toBe(0);
  expect(help.modules()).toContainEqual(expect.stringContaining("model-set.js"));
  expect(help.modules().filter((url) => /fastify|vendor\/bullmq|operations\/registry/.test(url))).toEqual([]);
});

test("a port that is in use stops `serve` and its load, with one line", async () => {
  const taken = createServer().listen(0, "127.0.0.1");
  await once(taken, "listening");
  onTestFinished(() => taken.close());
  const port = String(taken.address().port);
  const serve = await witnessed([...SERVE, "--device", "cpu", "--port", port, "--log-level", "error"]);
  expect(await serve.exited).toBe(1);
  expect(serve.output().replace("ENGINE\n", "")).toMatch(/^plateau: Port \d+ on 127.0.0.1 is in use.*\n$/);
});

test.for([
  ["-o out.csv --max-tokens 1", 1],
  // These first check their prompts in an engine that has no weights.
  ["-o out.csv --choices yes,no", 2],
  ["--estimate --max-tokens 1", 2],
])("`batch %s` tries a driver once, and starts %i engines", async ([flags, engines], { skip }) => {
  skip(await hasGpuDriver(), "Each GPU driver gets its trials.");
  const args = ["batch", "in.csv", "--prompt", "{{text}}", ...flags.split(" ")];
  const batch = await witnessed([...args, ...SERVE.slice(1)], {
    files: { "in.csv": Buffer.from("text\nhi\n"), "libcuda.so.1": Buffer.from("Not a library") },
    env: (folder) => ({ LD_LIBRARY_PATH: folder }),
  });
  expect(await batch.exited, batch.output()).toBe(0);
  expect(batch.engines()).toBe(1 + engines);
});

test.each([
  ["on the defaults", {}, 2],
  ["with a pool of a given size", { kvTokens: 256 }, 1],
])("a load %s estimates no shape twice", async (_, options, estimates) => {
  const link = await openChildLink();
  onTestFinished(() => link.close());
  const [reader, ops, { write }] = [new FrameReader(), [], link];
  link.write = (bytes) => {
    for (const { op } of reader.read(bytes)) ops.push(op);
    write(bytes);
  };
  const session = await Session.open(link, {
    modelPath: MODEL,
    device: "cpu",
    slots: 2,
    threads: 1,
    ...options,
  });
  await session.load();
  expect(ops.filter((op) => op === "measure" || op === "load")).toEqual([
    ...Array(estimates).fill("measure"),
    "load",
  ]);
});
