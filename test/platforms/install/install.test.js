// The package as an application gets it: from a tarball and from a git URL, with npm and with pnpm.
import { execFile } from "node:child_process";
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, expect, test } from "vitest";
import { addonPath, visionPluginPath } from "../../../dist/addon/addon-build.js";
import { ROOT } from "../../../scripts/run.js";
import { blocksOf, PAGES } from "../../manual/pages.js";
import { tinyModel } from "../../support/models.js";
import { launch } from "../../support/processes.js";

const PNPM = ["npx", "--yes", "pnpm@10.34.10"];
const QUIET = { npm_config_audit: "false", npm_config_fund: "false", npm_config_update_notifier: "false" };

const scratch = mkdtempSync(join(tmpdir(), "plateau-install-"));
const clone = join(scratch, "clone");
const sources = {};

async function run([program, ...args], cwd) {
  const env = { ...process.env, ...QUIET, npm_config_prefer_offline: "true" };
  const { stdout } = await promisify(execFile)(program, args, { cwd, env }).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
  return stdout.trim();
}

beforeAll(async () => {
  const files = (await run(["git", "ls-files", "--cached", "--others", "--exclude-standard"], ROOT)).split(
    "\n",
  );
  for (const file of files.filter((each) => existsSync(join(ROOT, each))))
    cpSync(join(ROOT, file), join(clone, file));
  const git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"];
  for (const args of [["init"], ["add", "."], ["commit", "--message=test"]])
    await run([...git, ...args], clone);
  sources["a git URL"] = `git+file://${clone}#${await run(["git", "rev-parse", "HEAD"], clone)}`;
  sources["a tarball"] = join(
    scratch,
    await run(["npm", "pack", "--silent", "--pack-destination", scratch], clone),
  );
  await addonPath();
});
afterAll(() => rmSync(scratch, { recursive: true }), 300_000);

const APPLICATION = `
  import { Client, Engine } from "plateau-worker";
  const [baseUrl, model] = process.argv.slice(2);
  const body = { prompt: "Hi", max_tokens: 4, ignore_eos: true, temperature: 0 };
  const client = new Client({ baseUrl });
  const job = await client.wait((await client.submit({ url: "/v1/completions", body })).id);
  const engine = await Engine.open({ model, device: "cpu", threads: 1 });
  console.log(JSON.stringify([job.result, await engine.complete(body)]));
  await engine.close();`;

test.concurrent.for([
  ["a tarball", "npm", () => ["npm", "install", "--ignore-scripts"]],
  ["a tarball", "pnpm", () => [...PNPM, "add"]],
  ["a git URL", "npm", () => ["npm", "install"]],
  ["a git URL", "pnpm", (url) => [...PNPM, "add", `--allow-build=plateau-worker@${url}`]],
])(
  "from %s with %s, it is small and runs a job",
  { timeout: 900_000 },
  async ([source, manager, command], context) => {
    const app = join(scratch, `${source} with ${manager}`);
    mkdirSync(app);
    writeFileSync(join(app, "package.json"), JSON.stringify({ type: "module" }));
    writeFileSync(join(app, "main.js"), APPLICATION);
    await run([...command(sources[source]), sources[source]], app);
    const megabytes = Number.parseInt(await run(["du", "-sm", "--apparent-size", "node_modules"], app), 10);
    await context.annotate(`${megabytes} MiB`);
    expect(megabytes).toBeLessThan(150);

    const model = await tinyModel();
    const flags = ["--model", model, "--device", "cpu", "--threads", "1", "--port", "0"];
    const serve = launch(join(app, "node_modules/.bin/plateau"), ["serve", ...flags], { cwd: app });
    context.onTestFinished(() => serve.stop());
    const [, url] = await serve.printed(/Ready at (http:[^\s",]+\d)/);
    expect(readFileSync(`/proc/${serve.pid}/environ`, "utf8").split("\0")).toEqual(
      expect.arrayContaining(["MALLOC_ARENA_MAX=1", "MALLOC_MMAP_THRESHOLD_=262144"]),
    );
    expect(serve.output(), "the clone's libraries and addon serve the whole machine").not.toMatch(
      /Fetching|Building/,
    );
    const [queued, inProcess] = JSON.parse(await run([process.execPath, "main.js", url, model], app));
    expect(queued.usage.completion_tokens).toBe(4);
    expect(inProcess.choices).toEqual(queued.choices);
    // The plug-in's name is a digest of its source, so the package has all of that source.
    const findPlugin = `import("./node_modules/plateau-worker/dist/addon/addon-build.js")
      .then((builds) => builds.visionPluginPath()).then(console.log)`;
    expect(await run([process.execPath, "-e", findPlugin], app)).toContain(await visionPluginPath());
  },
);

test("the docs' examples compile under `tsc --strict`, and wrong ones do not", async () => {
  const examples = PAGES.flatMap((page) => blocksOf(page)).filter(
    ({ language, isIndented }) => /^[jt]s$/.test(language) && !isIndented,
  );
  expect(examples.length).toBeGreaterThan(6);
  // In the packed clone, "plateau-worker" is the package's own name, and leads to the files that were packed.
  const files = examples.map(({ code }, index) => {
    writeFileSync(join(clone, `example-${index}.ts`), code);
    return `example-${index}.ts`;
  });
  const flags = [
    "--ignoreConfig",
    "--strict",
    "--noEmit",
    "--skipLibCheck",
    "--module",
    "nodenext",
    "--types",
    "node",
  ];
  expect(await run(["npx", "tsc", ...flags, ...files, "test/platforms/install/typed-calls.ts"], clone)).toBe(
    "",
  );
});
