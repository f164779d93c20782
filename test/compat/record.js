// Makes the fixtures in test/expected/release-1, by running release 1 and killing it in the middle of its work:
//   git worktree add ../release-1 1ae98ac && (cd ../release-1 && npm ci --ignore-scripts && npx tsc)
//   node test/compat/record.js ../release-1
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { recordService } from "./record-service.js";
import { HUB_REPOSITORY, OFFLINE_FLAGS, OFFLINE_INPUT, OFFLINE_ROWS } from "./scenario.js";
import { FIXTURES, filesUnder, writeWithFolders } from "./snapshot.js";

const RELEASE_COMMIT = "1ae98ac";

const root = resolve(process.argv[2]);
const commit = execFileSync("git", ["-C", root, "rev-parse", "HEAD"], { encoding: "utf8" });
assert(commit.startsWith(RELEASE_COMMIT), `${root} is not at ${RELEASE_COMMIT}.`);

/** The release's exports and its own test helpers, so that nothing of today's code touches the data. */
const release = {};
for (const path of [
  "dist/index.js",
  "test/batch/hosted.js",
  "test/model/mock-hub.js",
  ...["models", "processes", "receiver", "service"].map((name) => `test/support/${name}.js`),
]) {
  Object.assign(release, await import(pathToFileURL(join(root, path))));
}

const save = (name, content) => writeWithFolders(join(FIXTURES, name), content);

async function recordProgressFile(folder) {
  writeFileSync(join(folder, "in.csv"), OFFLINE_INPUT);
  const path = join(folder, "out.jsonl.progress");
  const lineCount = () => (existsSync(path) ? readFileSync(path, "utf8").split("\n").length - 1 : 0);
  const command = release.plateau(["batch", ...OFFLINE_FLAGS, "--model", await release.tinyModel()], {
    cwd: folder,
  });
  // Polling without a pause, as the rows take a few milliseconds each.
  for (const deadline = Date.now() + 60_000; lineCount() < 5 && Date.now() < deadline; );
  await command.kill();
  assert(lineCount() >= 5 && lineCount() <= OFFLINE_ROWS, "The kill missed the run. Record again.");
  save("out.jsonl.progress", readFileSync(path));
}

/** Weights are not kept: a null stands for the tests' tiny model. */
async function recordModelCache(folder) {
  const weights = readFileSync(await release.tinyModel());
  const hub = await release.startHub({ [`${HUB_REPOSITORY}@main`]: { "tiny-F32.gguf": weights } });
  const env = { HF_ENDPOINT: hub.url, HF_TOKEN: "" };
  const pull = release.plateau(["pull", `hf:${HUB_REPOSITORY}`, "--cache-dir", folder], { env });
  assert.equal(await pull.exited.finally(hub.close), 0, pull.output());
  const contentOf = (name) => (name.endsWith(".gguf") ? null : readFileSync(join(folder, name), "utf8"));
  const files = Object.fromEntries(filesUnder(folder).map((name) => [name, contentOf(name)]));
  save("model-cache.json", `${JSON.stringify(files, null, 2)}\n`);
}

const scratch = mkdtempSync(join(tmpdir(), "plateau-record-"));
try {
  rmSync(FIXTURES, { recursive: true, force: true });
  await recordProgressFile(scratch);
  await recordModelCache(join(scratch, "cache"));
  await recordService(release, save);
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
