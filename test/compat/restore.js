// Puts a release's fixtures back where today's commands will find them.
import { cpSync, existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Client } from "plateau-worker";
import { expect } from "vitest";
import { workspace } from "../batch/command.js";
import { batchesAt } from "../batch/hosted.js";
import { tinyModel } from "../support/models.js";
import { startRedis } from "../support/redis.js";
import { callerFor, plateau } from "../support/service.js";
import * as scenario from "./scenario.js";
import * as snapshot from "./snapshot.js";

const { fixturePath, readFixture, shiftTimes } = snapshot;

/** What the release showed its callers before it was killed, with `shift`, by which its times have been moved. */
export function readShown(release) {
  const text = readFixture(release, "shown.json");
  const shift = snapshot.shiftSince(JSON.parse(text).savedAt);
  return { ...JSON.parse(shiftTimes(text, shift)), shift };
}

/** Today's API and worker on the release's Redis and data folder. `atStart` is read before any new work has run. */
export async function restoreService(release, { shift, receiverHost }, receiver) {
  const redis = await startRedis();
  const dataDir = mkdtempSync(join(tmpdir(), "plateau-data-"));
  const update = (text) => shiftTimes(text, shift).replaceAll(receiverHost, new URL(receiver.url).host);
  await snapshot.restoreRedis(redis.client, update(readFixture(release, "redis.jsonl")), shift.ms);
  snapshot.copyFolder(fixturePath(release, "data"), dataDir, update);

  const api = plateau([
    "api",
    "--redis",
    redis.url,
    "--data-dir",
    dataDir,
    "--port",
    0,
    ...scenario.API_FLAGS,
  ]);
  const [, baseUrl] = await api.printed(/Listening on (http:[^\s"]+)/);
  const caller = callerFor(baseUrl, scenario.API_KEY);
  const list = async (path) => (await caller.call("GET", path)).body.data;
  const atStart = {
    jobIds: (await list("/v1/jobs?limit=100")).map(({ id }) => id),
    usage: await list("/v1/usage"),
  };
  const engine = ["--model", await tinyModel(), "--device", "cpu", "--threads", 1, ...scenario.ENGINE_FLAGS];
  const worker = plateau(["worker", "--redis", redis.url, ...engine]);
  await worker.printed(/Ready: /);
  return {
    ...caller,
    atStart,
    client: new Client({ baseUrl, apiKey: scenario.API_KEY, maxRetries: 0 }),
    batches: batchesAt(baseUrl, scenario.API_KEY),
    async stop() {
      await Promise.all([api.kill(), worker.kill()]);
      await redis.stop();
      rmSync(dataDir, { recursive: true, force: true });
    },
  };
}

/**
 * A folder as a run of `plateau batch` left it, but with `rows` rows in the input. `run` gives the command again, with
 * more flags. `resume` also expects it to succeed, and gives what it printed.
 */
export function restoreRun(release, recorded, rows = scenario.TABLE_ROWS) {
  const { table, output } = recorded;
  const space = workspace();
  space.write(table.name, table.content?.(rows) ?? readFileSync(fixturePath(release, table.name)));
  space.write("schema.json", JSON.stringify(scenario.SCHEMA));
  for (const name of [output, `${output}.progress`].filter((each) => existsSync(fixturePath(release, each))))
    cpSync(fixturePath(release, name), space.path(name));

  const run = (flags) => space.run([...scenario.argumentsOf(recorded), ...(table.newFlags ?? []), ...flags]);
  async function resume(flags) {
    const { code, output: printed } = await run(flags);
    expect(code, printed).toBe(0);
    return printed;
  }
  return { space, run, resume };
}

/** Gives the folder. Zeros stand in for the weights of an import. */
export async function restoreModelCache(release) {
  const { folder } = workspace();
  for (const [name, saved] of Object.entries(JSON.parse(readFixture(release, "model-cache.json")))) {
    const imported = saved?.header && Buffer.concat([Buffer.from(saved.header, "base64")], saved.bytes);
    snapshot.writeWithFolders(join(folder, name), imported ?? saved ?? readFileSync(await tinyModel()));
  }
  return folder;
}
