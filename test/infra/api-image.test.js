// The API image leaves out llama.cpp and the addon's source, so the API must run from such a copy.
import { cp, mkdir, mkdtemp, readdir, rm, symlink } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { launch } from "../support/processes.js";
import { startRedis } from "../support/redis.js";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));

test("the API serves with no engine installed", async () => {
  const app = await mkdtemp(join(tmpdir(), "plateau-image-"));
  onTestFinished(() => rm(app, { recursive: true }));
  for (const name of ["dist", "assets", "package.json"]) {
    await cp(join(ROOT, name), join(app, name), { recursive: true });
  }
  await mkdir(join(app, "node_modules"));
  for (const name of await readdir(join(ROOT, "node_modules"))) {
    if (name.endsWith("node-llama-cpp")) continue;
    await symlink(join(ROOT, "node_modules", name), join(app, "node_modules", name));
  }

  const redis = await startRedis();
  onTestFinished(() => redis.stop());
  const args = [join(app, "dist/cli/main.js"), "api", "--redis", redis.url, "--port", "0"];
  const api = launch(process.execPath, args, { cwd: app });
  onTestFinished(() => api.stop());
  const [, url] = await api.printed(/Listening on (http:[^\s"]+)/);
  for (const path of ["/readyz", "/", "/metrics", "/docs", "/v1/batches"]) {
    expect((await fetch(url + path)).status, path).toBe(200);
  }
});
