// A short form of `npm run soak`, and proof that it can fail.
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { faultEnv } from "../support/faults.js";
import { launch } from "../support/processes.js";

const MAIN = fileURLToPath(new URL("../../bench/soak/main.js", import.meta.url));
const TIMEOUT_MS = 900_000;

async function soak(flags, env) {
  const out = await mkdtemp(join(tmpdir(), "plateau-soak-"));
  const run = launch(process.execPath, [MAIN, "--only", "plateau", "--out", out, ...flags], { env });
  onTestFinished(async () => {
    await run.stop();
    await rm(out, { recursive: true });
  });
  return { code: await run.exited, output: run.output(), read: (name) => readFile(join(out, name), "utf8") };
}

test("memory stays flat under the whole mix, while the collector is down", {
  timeout: TIMEOUT_MS,
}, async () => {
  const { code, output, read } = await soak(["--jobs", "1200", "--collector", "down"]);
  expect(code, output).toBe(0);
  const { endings, receipts } = JSON.parse(await read("plateau.json"));
  expect(Object.keys(endings).sort()).toEqual(["cancelled", "completed", "expired", "hung up", "refused"]);
  expect(receipts).toBeGreaterThan(1000);
  expect((await read("soak.svg")).match(/<polyline/g)).toHaveLength(2);
});

test("a planted heap leak fails the soak", { timeout: TIMEOUT_MS }, async () => {
  const leak = await faultEnv({ leakBytesPerStep: 64 * 1024 });
  const { code, output } = await soak(["--jobs", "120", "--concurrency", "4", "--model", "tiny"], leak);
  expect(output).toMatch(/^Growth of engine: [\d.]+ MiB, over the bound of 2\.$/m);
  expect(code).toBe(1);
});
