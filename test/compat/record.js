// Makes a release's fixtures in test/expected, by running it and killing it in the middle of its work.
// Add the release to scenario.js, and then:
//   git worktree add ../release-2 472b743 && (cd ../release-2 && npm ci --ignore-scripts && npx tsc)
//   node test/compat/record.js ../release-2
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { homedir, hostname, tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { recordModelCache } from "./record-cache.js";
import { recordLocalRuns } from "./record-runs.js";
import { recordService } from "./record-service.js";
import { RELEASES } from "./scenario.js";
import { filesUnder, fixturePath, readFixture } from "./snapshot.js";

/** The release's exports and its own test helpers, so that nothing of today's code touches the data. */
const MODULES = [
  "dist/index.js",
  "dist/model/gguf/reader.js",
  ...["batch/hosted", "batch/pandas", "model/mock-hub"].map((name) => `test/${name}.js`),
  ...["encoders", "models", "models-checkpoints", "processes", "receiver", "service"].map(
    (name) => `test/support/${name}.js`,
  ),
];

async function openRelease(root) {
  const head = execFileSync("git", ["-C", root, "rev-parse", "HEAD"], { encoding: "utf8" });
  const known = RELEASES.find(({ commit }) => head.startsWith(commit));
  assert(known, `${root} is not at a release that scenario.js lists.`);
  const paths = MODULES.map((name) => join(root, name)).filter(existsSync);
  return Object.assign(
    { ...known },
    ...(await Promise.all(paths.map((path) => import(pathToFileURL(path))))),
  );
}

function checkAnonymous(release, root) {
  const traces = [root, `${homedir()}/`, `${tmpdir()}/`, `"${hostname()}\\"`];
  for (const name of filesUnder(fixturePath(release))) {
    const text = readFixture(release, name);
    for (const trace of traces) assert(!text.includes(trace), `${name} holds ${trace}.`);
  }
}

const root = resolve(process.argv[2]);
const release = await openRelease(root);
const scratch = mkdtempSync(join(tmpdir(), "plateau-record-"));
try {
  rmSync(fixturePath(release), { recursive: true, force: true });
  await recordLocalRuns(release, scratch);
  await recordModelCache(release, join(scratch, "cache"));
  await recordService(release, scratch);
  checkAnonymous(release, root);
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
