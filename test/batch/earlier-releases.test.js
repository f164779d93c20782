// Runs that releases 1 and 2 began or finished. Each is made here, and then given that release's progress file.
// test/compat has files that those releases really wrote.
import { hash } from "node:crypto";
import { readdirSync, readFileSync, rmSync } from "node:fs";
import { parse } from "csv-parse/sync";
import { expect, test } from "vitest";
import { inProcessWorkspace } from "./in-process.js";
import { python } from "./pandas.js";

const PROMPT = ["--prompt", "{{text}}", "--raw", "--max-tokens", 8];
const GREEDY = [...PROMPT, "--temperature", 0];
const digestOf = (value) => hash("sha256", JSON.stringify(value)).slice(0, 32);
const replyIds = (results) => results.map(({ response }) => response.body.id);

/** `identity` has the parts of the header to change. `keep` chooses the saved lines, and may change them. */
function leftBy(release, space, output, { identity, keep = () => true } = {}) {
  const name = `${output}.progress`;
  const [{ outputs: _, ...header }, ...lines] = space.results(name);
  const rows = lines.filter((line) => "row" in line && keep(line));
  for (const { result } of rows) {
    if (release === 2) delete result.stamp?.model;
    else {
      Object.assign(result, { stamp: undefined, copied: undefined });
      delete result.response.body.system_fingerprint;
    }
  }
  space.write(name, [{ ...header, identity: { ...header.identity, ...identity } }, ...rows]);
}

test.each([
  [1, "csv"],
  [2, "jsonl"],
  [2, "xlsx"],
  [2, "parquet"],
])("release %i's .%s output is replaced, unless it has other answers", async (release, format) => {
  const space = inProcessWorkspace();
  const [name, other] = [`out.${format}`, `other.${format}`];
  space.write("in.csv", "text\nOne\nTwo\n");
  const run = (output, ...flags) => space.run(["in.csv", "-o", output, ...GREEDY, ...flags]);
  await run(name);
  await run(other, "--temperature", 2, "--seed", 1);
  leftBy(release, space, name);
  const [ours, theirs] = [name, other].map((each) => readFileSync(space.path(each)));

  space.write(name, theirs);
  expect(await run(name)).toEqual({
    code: 1,
    output: expect.stringContaining("is not as plateau batch wrote"),
  });
  expect(readFileSync(space.path(name))).toEqual(theirs);
  space.write(name, ours);
  expect(await run(name)).toEqual({ code: 0, output: expect.stringContaining("0 rows to run") });
});

test("--update on release 2's run refuses a corrected answer, and keeps a copy of what it cannot check", async () => {
  const space = inProcessWorkspace();
  space.write("in.csv", "text\nOne\nTwo\n");
  const run = () => space.run(["in.csv", "-o", "out.csv", ...GREEDY, "--choices", "a,b", "--update"]);
  await run();
  leftBy(2, space, "out.csv");
  const written = space.read("out.csv");
  space.write("in.csv", "text\nTwo\n");

  space.write("out.csv", written.replace(/One,./, "One,c"));
  expect((await run()).code).toBe(1);
  const edited = written.replace("One", "Uno");
  space.write("out.csv", edited);
  expect(await run()).toEqual({ code: 0, output: expect.stringContaining("a copy is kept") });
  expect(space.read("out.earlier.csv")).toBe(edited);
  expect(readdirSync(space.folder)).toEqual(["in.csv", "out.csv", "out.csv.progress", "out.earlier.csv"]);
});

test("a run that was sampled by default goes on so, and says it, until --restart", async () => {
  const space = inProcessWorkspace();
  space.write("in.csv", `text\n${"Same\n".repeat(6)}`);
  const run = (...flags) => space.run(["in.csv", "-o", "out.jsonl", ...PROMPT, ...flags]);
  await run("--temperature", 1);
  const before = replyIds(space.results("out.jsonl"));
  leftBy(1, space, "out.jsonl", { identity: { "--temperature": undefined }, keep: ({ row }) => row < 2 });
  rmSync(space.path("out.jsonl"));

  expect(await run()).toEqual({
    code: 0,
    output: expect.stringContaining("sampled its rows at temperature 1"),
  });
  const after = replyIds(space.results("out.jsonl"));
  // Greedy rows with one prompt would share one reply.
  expect([after.slice(0, 2), new Set(after).size]).toEqual([before.slice(0, 2), 6]);
  expect((await run("--restart")).output).toContain("share its answer: 5.");
});

test("JSON that release 1 saved cut short fails its row, and the advice can be followed", async () => {
  const space = inProcessWorkspace();
  space.write("in.csv", "text\nOne\nTwo\n");
  space.write("schema.json", '{"const": {"label": "good"}}');
  const flags = ["--prompt", "{{text}}", "--schema", "schema.json", "--temperature", 0];
  const run = (...more) => space.run(["in.csv", "-o", "out.csv", ...flags, "--max-tokens", 40, ...more]);
  const rows = () => parse(space.read("out.csv"), { columns: true });
  await run();
  const whole = rows();
  const cut = { message: { content: '{"label":"go' }, finish_reason: "length" };
  const keep = ({ row, result }) => row === 0 || Object.assign(result.response.body.choices[0], cut);
  leftBy(1, space, "out.csv", { keep });
  rmSync(space.path("out.csv"));

  expect((await run()).code).toBe(3);
  expect(rows()).toEqual([
    whole[0],
    { text: "Two", answer: "", error: expect.stringContaining("cut short") },
  ]);
  const retried = await run("--max-tokens", 50, "--retry-failed");
  expect(retried).toEqual({ code: 0, output: expect.stringContaining("1 row to run") });
  expect(rows()).toEqual(whole);
});

test.each([1, 2])("release %i's run on a code page goes on with --encoding", async (release) => {
  const space = inProcessWorkspace();
  // "Żal" in Windows-1250, which those releases read as "¯al".
  space.write("in.csv", Buffer.from("text\nPlain\n\xafal\nLater\n", "latin1"));
  const run = (...flags) => space.run(["in.csv", "-o", "out.jsonl", ...GREEDY, ...flags]);
  await run("--encoding", "windows-1252");
  const before = replyIds(space.results("out.jsonl"));
  const identity = { "--encoding": digestOf("windows-1252") };
  leftBy(release, space, "out.jsonl", { identity, keep: ({ row }) => row < 2 });
  rmSync(space.path("out.jsonl"));
  const progress = space.read("out.jsonl.progress");

  expect(await run()).toEqual({ code: 1, output: expect.stringContaining("--encoding") });
  expect((await run("--encoding", "cp1252")).code).toBe(0);
  if (release === 2) expect(replyIds(space.results("out.jsonl")).slice(0, 2)).toEqual(before.slice(0, 2));

  rmSync(space.path("out.jsonl"));
  space.write("out.jsonl.progress", progress);
  expect(await run("--encoding", "windows-1250")).toEqual({
    code: 0,
    output: expect.stringMatching(/read differently for 1 row[\s\S]*2 rows to run/),
  });
  expect(replyIds(space.results("out.jsonl"))[0]).toBe(before[0]);
});

test.each([
  {
    name: "a cell that is now shown as on the sheet runs again",
    input: "in.xlsx",
    code: `
book = openpyxl.Workbook()
for cell in ["text", "One", 0.125]: book.active.append([cell])
book.active["A3"].number_format = "0.0%"
book.save("in.xlsx")`,
    asRead: "text\nOne\n0.125\n",
    kept: [0, -1],
  },
  {
    name: "rows after a null row that is now kept move with their answers",
    input: "in.parquet",
    code: `pq.write_table(pa.table({"text": ["One", None, "Two"]}), "in.parquet")`,
    asRead: '{"text": "One"}\n\n{"text": "Two"}\n',
    kept: [0, -1, 1],
  },
])("in release 2's run, $name", async ({ input, code, asRead, kept }) => {
  const space = inProcessWorkspace();
  await python(code, space.folder);
  space.write("as-read", asRead);
  await space.run(["as-read", "-o", "out.jsonl", ...GREEDY]);
  const before = replyIds(space.results("out.jsonl"));
  const digest = hash("sha256", readFileSync(space.path(input)));
  leftBy(2, space, "out.jsonl", { identity: { "the input": digestOf(digest), "--encoding": undefined } });

  const { output } = await space.run([input, "-o", "out.jsonl", ...GREEDY]);
  expect(output).toContain("read differently for 1 row");
  expect(replyIds(space.results("out.jsonl")).map((id) => before.indexOf(id))).toEqual(kept);
});
