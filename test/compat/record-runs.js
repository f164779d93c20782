// Runs a release's `plateau batch`, to its end or to a kill, and saves the progress files and outputs.
import assert from "node:assert/strict";
import { cpSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import * as scenario from "./scenario.js";
import { fixturePath } from "./snapshot.js";

const { CHOICES_RUNS, SERVER_RUNS, TABLE_ROWS } = scenario;
const ROWS_BEFORE_KILL = 4;

async function start(release, folder, run, flags) {
  const { name, content, python } = run.table;
  if (content) writeFileSync(join(folder, name), content(TABLE_ROWS));
  else if (!existsSync(join(folder, name))) {
    await release.python(python, folder);
    cpSync(join(folder, name), fixturePath(release, name));
  }
  writeFileSync(join(folder, "schema.json"), JSON.stringify(scenario.SCHEMA));
  return release.plateau(["batch", ...scenario.argumentsOf(run), ...flags], { cwd: folder });
}

async function finish(...run) {
  const command = await start(...run);
  assert.equal(await command.exited, 0, command.output());
}

function save(release, folder, { output }) {
  for (const name of [output, `${output}.progress`].filter((each) => existsSync(join(folder, each))))
    cpSync(join(folder, name), fixturePath(release, name));
}

export async function recordLocalRuns(release, folder) {
  const engine = [...scenario.ONE_SLOT, "--model", await release.tinyModel()];
  for (const run of scenario.givenTo(release, [...scenario.KILLED_RUNS, CHOICES_RUNS.killed])) {
    const path = join(folder, `${run.output}.progress`);
    const savedRows = () => (existsSync(path) ? readFileSync(path, "utf8").split("\n").length - 2 : 0);
    const command = await start(release, folder, run, engine);
    // Polling without a pause, as the rows take a few milliseconds each.
    for (const deadline = Date.now() + 60_000; savedRows() < ROWS_BEFORE_KILL && Date.now() < deadline; );
    await command.kill();
    assert(savedRows() >= ROWS_BEFORE_KILL && savedRows() < TABLE_ROWS, "The kill missed. Record again.");
    save(release, folder, run);
  }
  for (const run of scenario.givenTo(release, [...scenario.FINISHED_RUNS, CHOICES_RUNS.finished])) {
    await finish(release, folder, run, engine);
    save(release, folder, run);
  }
}

const serverFlags = ({ url }) => ["--server", url, "--api-key", scenario.API_KEY];

/** For while the fleet has a worker. */
export async function finishServerRuns({ release, folder, fleet }) {
  const { finished, killed } = SERVER_RUNS;
  await finish(release, folder, finished, serverFlags(fleet));
  save(release, folder, finished);
  await finish(release, folder, killed, [...serverFlags(fleet), "--limit", killed.savedRows]);
}

/** For while the worker is paused. Gives the id of the batch that the command leaves on the server. */
export async function killServerRun({ release, folder, fleet }) {
  const command = await start(release, folder, SERVER_RUNS.killed, serverFlags(fleet));
  const [serverRunBatchId] = await command.printed(/batch_\w+/);
  await command.kill();
  save(release, folder, SERVER_RUNS.killed);
  return { serverRunBatchId };
}
