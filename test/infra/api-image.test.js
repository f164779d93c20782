// The API image leaves out llama.cpp and the addon's source, so the API must run from such a copy.
import { cp, mkdtemp, readdir, rm, symlink } from "node:fs/promises";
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
  await symlink(join(ROOT, "node_modules"), join(app, "node_modules"));

  const redis = await startRedis();
  onTestFinished(() => redis.stop());
  const args = [join(app, "dist/cli/main.js"), "api", "--redis", redis.url, "--port", "0"];
  const api = launch(process.execPath, args, {
    cwd: app,
    env: { ...process.env, XDG_CACHE_HOME: join(app, "cache") },
  });
  onTestFinished(() => api.stop());
  const [, url] = await api.printed(/Listening on (http:[^\s"]+)/);
  for (const path of ["/readyz", "/", "/metrics", "/docs", "/v1/batches"]) {
    expect((await fetch(url + path)).status, path).toBe(200);
  }
  expect(await readdir(app)).not.toContain("cache");
});
