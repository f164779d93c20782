// The offline command under kills, signals and a full disk. A witness counts what llama.cpp really computes.
import { existsSync, readdirSync, readFileSync, statSync, truncateSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { rowsInFlight } from "../../dist/batch/row.js";
import { Dice } from "../support/dice.js";
import { faultEnv } from "../support/faults.js";
import { until } from "../support/processes.js";
import { SLOTS, workspace } from "./command.js";
import { answersTo, digestOf, markedRows, startWitness } from "./witness.js";

const ARGS = ["in.jsonl", "-o", "out.jsonl"];
const PROGRESS = "out.jsonl.progress";
const IN_FLIGHT = rowsInFlight(SLOTS);

async function setUp(count) {
  const space = workspace();
  const rows = markedRows(count);
  space.write("in.jsonl", rows);
  const witness = await startWitness({ stepMs: 2 });
  onTestFinished(witness.close);
  const savedRows = () => space.read(PROGRESS).split("\n").length - 2;
  return { space, rows, witness, savedRows, env: witness.env() };
}

const engineOf = ({ pid }) => Number(readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8"));

/** An orphan may stay a zombie, where nothing reaps. */
function hasEnded(pid) {
  try {
    return /^State:\s+Z/m.test(readFileSync(`/proc/${pid}/status`, "utf8"));
  } catch {
    return true;
  }
}

test("after kill -9 at ten seeded moments, every row is there once, and few were computed twice", async () => {
  const { space, rows, witness, savedRows, env } = await setUp(1200);
  const dice = new Dice(4);
  const victims = dice.some([..."ccccbbbeee"], 10, 10);
  let [run, wasted] = [undefined, 0];
  for (const victim of victims) {
    const moment = witness.log().length + dice.int(20, 70);
    witness.allow(moment + 40);
    run ??= space.start(ARGS, { env });
    await witness.reached(moment);
    const engine = engineOf(run);
    // "c" is the command, "e" its engine, and "b" both.
    if (victim !== "c") process.kill(engine, "SIGKILL");
    if (victim !== "e") await run.kill();
    witness.allow(witness.log().length + 20);
    await until(() => hasEnded(engine));
    if (victim === "e") {
      wasted += IN_FLIGHT;
      continue;
    }
    run = undefined;
    const unsaved = witness.log().length - savedRows();
    expect(unsaved).toBeLessThanOrEqual(wasted + IN_FLIGHT);
    wasted = unsaved;
    expect(existsSync(space.path("out.jsonl"))).toBe(false);
  }
  witness.allow();
  run ??= space.start(ARGS, { env });
  expect(await run.exited, run.output()).toBe(0);
  expect(digestOf(space.results("out.jsonl"))).toEqual(answersTo(rows));
  const twice = witness.log().length - rows.length;
  console.log(`${twice} of ${rows.length} rows were computed twice over ten kills`);
  expect(twice).toBeGreaterThanOrEqual(0);
  expect(twice).toBeLessThanOrEqual(wasted);
}, 400_000);

test("Ctrl-C stops cleanly, a second run is kept out meanwhile, and a torn last line costs one row", async () => {
  const { space, rows, witness, savedRows, env } = await setUp(200);
  witness.allow(60);
  const run = space.start(ARGS, { env });
  await witness.reached(60);
  expect(await space.run(ARGS)).toEqual({
    code: 1,
    output: expect.stringContaining("Another plateau batch"),
  });
  const engine = engineOf(run);
  process.kill(engine, "SIGINT");
  const exited = run.kill("SIGINT");
  witness.allow(100);
  expect(await exited).toBe(130);
  const saved = savedRows();
  expect(run.output()).toContain(`Stopped. ${saved} of 200 rows are saved. Run the same command to go on.`);
  expect(hasEnded(engine)).toBe(true);

  truncateSync(space.path(PROGRESS), statSync(space.path(PROGRESS)).size - 30);
  witness.reset();
  expect((await space.run(ARGS, { env })).code).toBe(0);
  expect(witness.log().length).toBe(200 - saved + 1);
  expect(digestOf(space.results("out.jsonl"))).toEqual(answersTo(rows));
});

test("a write that fails stops the run and destroys nothing", async () => {
  const { space, rows, witness, savedRows, env } = await setUp(200);
  // A limit on file size cuts a write short just as a full disk does, and needs no privilege.
  const through = ["prlimit", "--fsize=80000"];
  const full = await space.run(ARGS, { env, through });
  const saved = savedRows();
  expect(full).toEqual({ code: 1, output: expect.stringContaining(`${saved} of 200 rows are saved`) });
  expect(saved).toBeGreaterThan(50);
  witness.reset();
  expect((await space.run(ARGS, { env })).code).toBe(0);
  expect(witness.log().length).toBe(200 - saved);
  const output = space.read("out.jsonl");

  expect((await space.run(ARGS, { through })).code).toBe(1);
  expect(space.read("out.jsonl")).toBe(output);
  expect(readdirSync(space.folder).filter((name) => name.startsWith("out"))).toEqual(["out.jsonl", PROGRESS]);
  expect(digestOf(space.results("out.jsonl"))).toEqual(answersTo(rows));
});

test("a row that crashes the engine fails alone", async () => {
  const space = workspace();
  const rows = markedRows(30);
  rows[11].body.prompt.push(300);
  space.write("in.jsonl", rows);
  const { code, output } = await space.run(ARGS, { env: await faultEnv({ crashOnToken: 300 }) });
  expect(code, output).toBe(3);
  const results = space.results("out.jsonl");
  expect(results[11].response).toMatchObject({
    status_code: 500,
    body: { error: { code: "engine_crashed" } },
  });
  expect(digestOf(results).toSpliced(11, 1)).toEqual(answersTo(rows).toSpliced(11, 1));
});
