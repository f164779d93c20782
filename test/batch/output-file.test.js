// The output file is the user's: an edit is never overwritten, its permissions stay, and Ctrl-C leaves it as it was.
import { appendFileSync, chmodSync, readdirSync, readFileSync, renameSync, statSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { inProcessWorkspace } from "./in-process.js";
import { startWitness } from "./witness.js";

const FORMATS = ["jsonl", "csv", "tsv", "xlsx", "parquet"];
/** The witness counts the prompts that end in this character. */
const PROMPT = ["--prompt", "{{text}}\x01", "--raw", "--max-tokens", 1, "--temperature", 0];
const REFUSED = { code: 1, output: expect.stringMatching(/is not as plateau batch wrote it.*Rename it/) };

function setUp(output, input = "text\nOne\nTwo\n") {
  const space = inProcessWorkspace();
  space.write("in.csv", input);
  const args = ["in.csv", "-o", output, ...PROMPT];
  const bytes = (name = output) => readFileSync(space.path(name));
  return { space, args, bytes, run: (...flags) => space.run([...args, ...flags]) };
}

test.each(FORMATS)("an edited .%s output is refused, and made again once it is renamed", async (format) => {
  const name = `out.${format}`;
  const { space, run, bytes } = setUp(name);
  expect((await run()).code).toBe(0);
  const edited = bytes().fill("!", 20, 21);
  space.write(name, edited);
  expect(await run()).toEqual(REFUSED);
  expect(bytes()).toEqual(edited);

  renameSync(space.path(name), space.path("mine"));
  expect(await run()).toEqual({ code: 0, output: expect.stringContaining("0 rows to run") });
});

test("--update and --retry-failed change nothing under an edited output, and --restart replaces it once", async () => {
  const { space, run, bytes } = setUp("out.csv");
  await run();
  space.write("out.csv", "Mine\n");
  const before = [bytes(), bytes("out.csv.progress")];
  expect(await run("--retry-failed")).toEqual(REFUSED);
  space.write("in.csv", "text\nThree\n");
  expect(await run("--update")).toEqual(REFUSED);
  expect([bytes(), bytes("out.csv.progress")]).toEqual(before);

  expect((await run("--restart")).code).toBe(0);
  expect(space.read("out.csv")).toContain("Three");
  space.write("out.csv", "Mine\n");
  expect(await run()).toEqual(REFUSED);
});

test("a file that is saved there while the rows run is kept, and so are the rows", async () => {
  const { space, args } = setUp("out.csv");
  const witness = await startWitness();
  onTestFinished(witness.close);
  witness.allow(1);
  const running = space.start(args, { env: witness.env() });
  await witness.reached(1);
  appendFileSync(space.path("out.csv"), "Mine\n");
  witness.allow();
  expect({ code: await running.exited, output: running.output() }).toEqual(REFUSED);
  expect(running.output()).toContain("2 of 2 rows are saved");
  expect(space.read("out.csv")).toBe("Mine\n");
});

test("a private output gives a private progress file, and --update keeps the mode of each", async () => {
  const { space, run } = setUp("out.csv");
  const modes = () => ["out.csv", "out.csv.progress"].map((name) => statSync(space.path(name)).mode & 0o777);
  chmodSync(space.write("out.csv", ""), 0o600);
  await run();
  expect(modes()).toEqual([0o600, 0o600]);

  chmodSync(space.path("out.csv"), 0o660);
  space.write("in.csv", "text\nTwo\n");
  expect((await run("--update")).code).toBe(0);
  expect(modes()).toEqual([0o660, 0o600]);
});

/** The command signals itself when its draft appears, so the signal is never late. */
const INTERRUPT_AT_DRAFT = `
import { watch } from "node:fs";
const watcher = watch(".", (_, name) => {
  if (!name.endsWith(".plateau-draft")) return;
  watcher.close();
  process.kill(process.pid, "SIGINT");
}).unref();`;

test.each(["csv", "xlsx", "parquet"])(
  "Ctrl-C while a .%s output is written leaves the old one",
  async (format) => {
    const name = `out.${format}`;
    const { space, args, run } = setUp(name, `text,notes\n${`One,${"x".repeat(2000)}\n`.repeat(1000)}`);
    await run();
    const { ino } = statSync(space.path(name));
    const env = { NODE_OPTIONS: `--import=data:text/javascript;base64,${btoa(INTERRUPT_AT_DRAFT)}` };
    const running = space.start(args, { env });
    expect({ code: await running.exited, output: running.output() }).toEqual({
      code: 130,
      output: expect.stringContaining("Stopped."),
    });
    expect(statSync(space.path(name)).ino).toBe(ino);
    expect(readdirSync(space.folder)).toEqual(["in.csv", name, `${name}.progress`]);
  },
);
