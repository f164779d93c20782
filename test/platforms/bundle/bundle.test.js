// A bundle on a host that has nothing: it is unpacked elsewhere, and run with no network, Node, Redis, cache or clone.
import { execFile } from "node:child_process";
import { existsSync, readdirSync, readFileSync, realpathSync } from "node:fs";
import { copyFile, mkdir, mkdtemp, rm, stat, symlink } from "node:fs/promises";
import { homedir, tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, expect, test } from "vitest";
import { LLAMA_VERSION } from "../../../dist/addon/llama-source.js";
import { defaultCacheDir } from "../../../dist/system/cache-dir.js";
import { plateauCheck } from "../../check/command.js";
import { softwareGpus } from "../../engine/sessions.js";
import { tinyModel } from "../../support/models.js";
import { launch } from "../../support/processes.js";

const ROOT = realpathSync(join(import.meta.dirname, "../../.."));
const run = promisify(execFile);
const pack = (args, env) =>
  run(process.execPath, [join(ROOT, "scripts/bundle/main.js"), ...args], { env: { ...process.env, ...env } });

const folder = await mkdtemp(join(tmpdir(), "plateau-host-"));
const archive = join(folder, "bundle.tar.xz");
const bundle = join(folder, "a folder", "plateau");
const path = join(folder, "bin");

/** In namespaces with no network, where empty folders hide the clone and the cache, with a bare environment. */
function isolated(variables = {}) {
  const hide = 'mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && cd / && exec env -i "$@"';
  const env = Object.entries({ PATH: path, HOME: join(folder, "home"), ...variables });
  return [
    ...["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", hide, "sh", defaultCacheDir(), ROOT],
    ...env.map((pair) => pair.join("=")),
    join(path, "plateau"),
  ];
}

beforeAll(async () => {
  await pack([archive]);
  await mkdir(dirname(bundle));
  await run("tar", ["-xf", archive, "-C", dirname(bundle)]);
  await mkdir(path);
  await symlink(join(bundle, "bin/plateau"), join(path, "plateau"));
  await symlink((await run("sh", ["-c", "command -v readlink"])).stdout.trim(), join(path, "readlink"));
});
afterAll(() => rm(folder, { recursive: true }));

test("the archive is at most 40 MiB", async ({ annotate }) => {
  const mebibytes = (await stat(archive)).size / 2 ** 20;
  await annotate(`${mebibytes.toFixed(1)} MiB`);
  expect(mebibytes).toBeLessThanOrEqual(40);
});

async function expectToPass(flags, variables, { device, checks }) {
  const { code, report } = await plateauCheck(isolated(variables), ["--threads", "1", ...flags]);
  expect(report.checks.filter(({ ok }) => !ok)).toEqual([]);
  expect(report.checks).toHaveLength(checks);
  expect(report.device).toBe(device);
  expect(code).toBe(0);
}

test("`plateau check --device cpu` passes", async () => {
  await expectToPass(["--device", "cpu"], {}, { device: "cpu", checks: 19 });
});

// The whole check takes the software device many minutes, so this runs its start and one comparison.
test("`plateau check --device vulkan` passes on the software device", { timeout: 900_000 }, async () => {
  const flags = ["--device", "vulkan", "--only", "grouped heads"];
  const variables = {
    ...softwareGpus(1),
    // Otherwise ggml waits for the device by spinning, on a core that the compiler needs.
    GGML_VK_SERIALIZE_SUBMISSIONS: "1",
    MESA_SHADER_CACHE_DIR: process.env.XDG_CACHE_HOME || join(homedir(), ".cache"),
  };
  await expectToPass(flags, variables, { device: "Vulkan0", checks: 2 });
});

test("`plateau serve` starts, on the bundle's Redis and packages", async ({ onTestFinished }) => {
  const model = join(folder, "tiny.gguf");
  await copyFile(await tinyModel(), model);
  // The namespace's loopback is down, and the wildcard address needs no interface.
  const address = ["--host", "0.0.0.0", "--port", "0", "--api-key", "a-key-for-the-bundle-test"];
  const flags = ["--model", model, "--device", "cpu", "--data-dir", join(folder, "data"), ...address];
  const [program, ...args] = isolated({ OTEL_TRACES_EXPORTER: "console" });
  const serve = launch(program, [...args, "serve", ...flags]);
  onTestFinished(() => serve.stop());
  await serve.printed(/Ready at/);
  expect(await serve.stop()).toBe(0);
});

test("every header of ours or ggml's that the CUDA source includes is there", () => {
  const ggml = join(bundle, "cache/plateau", `llama.cpp-${LLAMA_VERSION}`, "ggml");
  const searched = [join(ggml, "include"), join(ggml, "src"), join(bundle, "native")];
  const files = readdirSync(ggml, { recursive: true })
    .filter((name) => /\.(cu|cuh|h)$/.test(name))
    .map((name) => join(ggml, name));
  expect(files.length).toBeGreaterThan(200);
  const missing = files.flatMap((file) =>
    [...readFileSync(file, "utf8").matchAll(/^#\s*include "(.+)"/gm)]
      .map(([, name]) => name)
      .filter((name) => ![dirname(file), ...searched].some((place) => existsSync(join(place, name)))),
  );
  // Only a build for Moore Threads' cards includes this one.
  expect(missing).toEqual(["ggml-musa/mudnn.cuh"]);
});

test("a card whose code is not built is refused, with the command that builds it", async () => {
  const refused = join(folder, "refused.tar.xz");
  const packing = pack([refused, "--arch", "90"], { XDG_CACHE_HOME: join(folder, "empty") });
  await expect(packing).rejects.toThrow('Run "plateau build-cuda --arch 90" first');
  expect(readdirSync(folder).filter((name) => name.startsWith("refused"))).toEqual([]);
});
