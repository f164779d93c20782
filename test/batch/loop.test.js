// The loop that people work in: try a few rows, run them all, mend what failed, and run again after a change.
import { existsSync, readdirSync, watch } from "node:fs";
import { parse } from "csv-parse/sync";
import { expect, onTestFinished, test } from "vitest";
import { generatedModel, tinyAdapter } from "../support/models.js";
import { startFleet } from "../support/service.js";
import { chatRow, jsonl, SMALL_ENGINE, workspace } from "./command.js";
import { batchesAt } from "./hosted.js";
import { python } from "./pandas.js";
import { startWitness } from "./witness.js";

/** The witness counts the prompts that end in this character. */
const MARK = "\x01";
/** An answer's last token never reaches the model. An earlier one would, and a drawn MARK would count as a row. */
const MARKED = ["--prompt", `{{text}}${MARK}`, "--raw", "--max-tokens", 1];
const table = (texts) => `text\n${texts.join("\n")}\n`;
const tickets = (count) => Array.from({ length: count }, (_, row) => `Ticket ${row}`);
const answersIn = (space, name) => space.results(name).map(({ response }) => response.body.choices[0].text);

/** `computed` is how many rows the engine began in that run. */
async function setUp() {
  const space = workspace();
  const witness = await startWitness();
  onTestFinished(witness.close);
  async function run(args) {
    witness.reset();
    return { ...(await space.run(args, { env: witness.env() })), computed: witness.log().length };
  }
  return { space, witness, run };
}

test("after one row is added to 1,000 and one is edited, --update computes two", async () => {
  const { space, run } = await setUp();
  const texts = tickets(1000);
  // These two sample from one request, so each has a draw of its own to keep.
  texts[11] = texts[10];
  space.write("in.csv", table(texts));
  const args = ["in.csv", "-o", "out.jsonl", ...MARKED, "--temperature", 1];
  expect(await run(args)).toMatchObject({ code: 0, computed: 1000 });
  const before = space.results("out.jsonl").map(({ response }) => response);

  space.write("in.csv", table(["New", ...texts.with(500, "Edited")]));
  expect(await run(args)).toMatchObject({ code: 1, output: expect.stringContaining("Add --update") });
  const otherModel = await run([
    ...args,
    "--update",
    "--model",
    await generatedModel({ name: "tiny", seed: 2 }),
  ]);
  expect(otherModel).toMatchObject({ code: 1, output: expect.stringContaining("the model changed") });
  expect((await run([...args, "--update", "--limit", 5])).output).toContain("past --limit would be lost");

  const updated = await run([...args, "--update"]);
  expect(updated).toMatchObject({ code: 0, computed: 2, output: expect.stringContaining("2 rows to run") });
  const after = space.results("out.jsonl");
  expect(after.map(({ custom_id, line }) => [custom_id, line])).toEqual(
    Array.from({ length: 1001 }, (_, row) => [`row-${row + 1}`, row + 2]),
  );
  expect(
    after
      .slice(1)
      .toSpliced(500, 1)
      .map(({ response }) => response),
  ).toEqual(before.toSpliced(500, 1));
  expect(Object.keys(after[1])).toEqual(["id", "custom_id", "response", "error", "line", "memory"]);
});

test("identical requests are computed once if they must give the same answer, and --limit's rows are kept", async () => {
  const { space, run } = await setUp();
  space.write("in.csv", table(Array.from({ length: 30 }, (_, row) => `Ticket ${row % 4}`)));
  const args = ["in.csv", "-o", "out.jsonl", ...MARKED];
  expect(await run([...args, "--temperature", 0, "--limit", 3])).toMatchObject({ code: 0, computed: 3 });
  expect(space.results("out.jsonl")).toHaveLength(3);
  const whole = await run([...args, "--temperature", 0]);
  expect(whole).toMatchObject({
    code: 0,
    computed: 1,
    output: expect.stringContaining("share its answer: 26."),
  });
  const answers = answersIn(space, "out.jsonl");
  expect(answers).toEqual(answers.map((_, row) => answers[row % 4]));
  expect(new Set(space.results("out.jsonl").map(({ id }) => id)).size).toBe(30);
  expect(await run([...args, "--restart", "--temperature", 1, "--seed", 7])).toMatchObject({
    code: 0,
    computed: 4,
  });
});

test("--limit with no output prints each prompt and its answer, and leaves no file", async () => {
  const space = workspace();
  space.write("in.csv", table(['"One\nand \x1b[2J"', "Two", "Three"]));
  space.write(
    "schema.json",
    JSON.stringify({ properties: { label: { const: "ok" } }, required: ["label"], type: "object" }),
  );
  const flags = ["--system", "Be brief.", "--prompt", "Is {{text}} good?", "--schema", "schema.json"];
  const { code, output } = await space.run(["in.csv", "--limit", 2, ...flags], {
    env: { TMPDIR: space.folder },
  });
  expect(code, output).toBe(0);
  expect(output).toContain(
    "id: row-1\nprompt: Be brief.\n  \n  Is One\n  and  [2J good?\nlabel: ok\n\nid: row-2\n",
  );
  expect(output).toContain("Ran 2 rows");
  expect(output).not.toContain("Three");
  expect(readdirSync(space.folder)).toEqual(["in.csv", "schema.json"]);
});

const LONG_REASON = {
  type: "object",
  properties: { reason: { type: "string", pattern: "^[a-z]{80}$" }, label: { enum: ["good", "bad"] } },
  required: ["reason", "label"],
};

/** `where` is the flags that choose an engine or a server. */
async function expectCutJsonToFailAndBeRetried(where) {
  const space = workspace();
  space.write("in.csv", table(["The lid cracked", "It works", "The lid cracked"]));
  space.write("schema.json", JSON.stringify(LONG_REASON));
  const flags = [
    "--prompt",
    "{{text}}",
    "--schema",
    "schema.json",
    "--temperature",
    0,
    "--columns",
    ...where,
  ];
  const run = (...more) => space.run(["in.csv", "-o", "out.csv", ...flags, ...more]);
  const rows = () => parse(space.read("out.csv"), { columns: true });

  expect(await run("--max-tokens", 8)).toEqual({
    code: 3,
    output: expect.stringMatching(/; 3 failed[\s\S]*cut short by the limit on tokens \(--max-tokens\): 3\./),
  });
  const error = expect.stringMatching(/cut short.*Raise --max-tokens, and add --retry-failed/);
  expect(rows()[0]).toEqual({ text: "The lid cracked", reason: "", label: "", error });
  expect((await run("--max-tokens", 7, "--retry-failed")).output).toContain("takes only a higher one");
  expect((await run("--max-tokens", 200, "--retry-failed")).code).toBe(0);
  const whole = {
    reason: expect.stringMatching(/^[a-z]{80}$/),
    label: expect.stringMatching(/good|bad/),
    error: "",
  };
  expect(rows()).toMatchObject([whole, whole, rows()[0]]);

  space.write("in.csv", table(["It works", "New"]));
  const before = rows()[1];
  expect((await run("--max-tokens", 300, "--update")).output).toContain("1 of 2 rows are saved already");
  expect(rows()).toMatchObject([before, whole]);
}

test("JSON that the limit cut short fails its row, and --retry-failed takes a higher limit", () =>
  expectCutJsonToFailAndBeRetried([]));

test("so does JSON that a stop string cut, while cut text is only counted", async () => {
  const space = workspace();
  const response_format = { type: "json_schema", json_schema: { name: "a", schema: LONG_REASON } };
  space.write("in.jsonl", [
    chatRow("stopped", "Hi", { response_format, stop: ":", max_tokens: 200 }),
    chatRow("text", "Hi", { ignore_eos: true }),
  ]);
  const { output } = await space.run(["in.jsonl", "-o", "out.jsonl"]);
  expect(output).toMatch(/; 1 failed[\s\S]*\(--max-tokens\): 1\./);
  expect(space.results("out.jsonl")[0].response.body.error).toMatchObject({
    code: "answer_cut_short",
    param: "stop",
  });
});

const SEPARATORS = "a\u0085b\u2028c\u2029d";
const EXACT = `{"type": "object", "properties": {"b": {"const": ${JSON.stringify(SEPARATORS)}}, "7": {"enum": [12345678901234567891]}}, "required": ["b", "7"]}`;
const EXACT_ANSWER = `{"b":"${SEPARATORS}","7":12345678901234567891}`;
const exactRow = (fields) =>
  jsonl([
    chatRow(SEPARATORS, "Hi", {
      max_tokens: 99,
      response_format: { type: "json_schema", json_schema: { name: "a", schema: "?" } },
      ...fields,
    }),
  ]).replace('"?"', EXACT);

test("any model's name means the loaded model, with one notice, unless there are adapters", async () => {
  const space = workspace();
  space.write("in.jsonl", [
    chatRow("a", "Hi", { model: "gpt-4o-mini" }),
    chatRow("b", "Ho", { model: "o3" }),
  ]);
  const { code, output } = await space.run(["in.jsonl", "-o", "out.jsonl"]);
  expect([code, output.match(/name another model/g)], output).toEqual([0, ["name another model"]]);
  expect(space.results("out.jsonl").map(({ response }) => response.body.model)).toEqual(["tiny", "tiny"]);
  expect((await space.run(["in.jsonl", "--dry-run"])).code).toBe(0);
  await space.run(["in.jsonl", "-o", "out.jsonl", "--restart", "--lora", `mine=${await tinyAdapter()}`]);
  expect(space.results("out.jsonl").map(({ response }) => response.status_code)).toEqual([404, 404]);
});

test("Unicode's separators are escaped in JSONL, and a schema keeps its digits and its order", async () => {
  const space = workspace();
  space.write("in.jsonl", exactRow());
  await space.run(["in.jsonl", "-o", "out.jsonl"]);
  expect(space.read("out.jsonl")).not.toMatch(/[\u0085\u2028\u2029]/);
  expect(space.results("out.jsonl")[0].response.body.choices[0].message.content).toBe(EXACT_ANSWER);

  space.write("in.csv", table(["Hi"]));
  space.write("schema.json", EXACT);
  await space.run([
    "in.csv",
    "-o",
    "flat.jsonl",
    "--prompt",
    "{{text}}",
    "--schema",
    "schema.json",
    "--columns",
  ]);
  expect(space.read("flat.jsonl")).toBe(
    '{"text":"Hi","b":"a\\u0085b\\u2028c\\u2029d","7":12345678901234567891,"error":null}\n',
  );
});

test("all of that holds on a server too", async () => {
  const fleet = await startFleet({ workerFlags: SMALL_ENGINE, apiFlags: ["--alias", "gpt-4o-mini"] });
  onTestFinished(fleet.stop);
  await expectCutJsonToFailAndBeRetried(["--server", fleet.url]);

  // A server takes another model's name only as an alias.
  const space = workspace();
  space.write("in.jsonl", [
    chatRow("a", "Hi", { model: "gpt-4o-mini" }),
    chatRow("b", "Ho", { model: "o3" }),
  ]);
  await space.run(["in.jsonl", "-o", "out.jsonl", "--server", fleet.url]);
  expect(space.results("out.jsonl").map(({ response }) => response.status_code)).toEqual([200, 404]);

  const batches = batchesAt(fleet.url);
  const { id } = await batches.create(exactRow(), { endpoint: "/v1/chat/completions" });
  const text = await (await batches.client.files.content((await batches.ended(id)).output_file_id)).text();
  expect(text).not.toMatch(/[\u0085\u2028\u2029]/);
  expect(JSON.parse(text).response.body.choices[0].message.content).toBe(EXACT_ANSWER);
});

test("a Parquet run that is killed among its rows, and as it writes, resumes and leaves no part of an output", async () => {
  const { space, witness, run } = await setUp();
  // The padding makes the output slow enough to write that a kill lands inside it.
  await python(
    `pd.DataFrame({"text": [f"Ticket {n % 100}" for n in range(3000)], "pad": [f"{n}" * 1000 for n in range(3000)]}).to_parquet("in.parquet")`,
    space.folder,
  );
  const args = ["in.parquet", "-o", "out.parquet", ...MARKED, "--temperature", 0];
  witness.allow(50);
  const first = space.start(args, { env: witness.env() });
  await witness.reached(50);
  await first.kill();
  witness.allow();

  const second = space.start(args);
  const watcher = watch(space.folder, (_, name) => name === "out.parquet.plateau-draft" && second.kill());
  expect(await second.exited).toBe("SIGKILL");
  watcher.close();
  expect(existsSync(space.path("out.parquet"))).toBe(false);

  expect(await run(args)).toMatchObject({ code: 0, computed: 0 });
  expect(readdirSync(space.folder)).toEqual(["in.parquet", "out.parquet", "out.parquet.progress"]);
  await python(
    `
before, after = pd.read_parquet("in.parquet"), pd.read_parquet("out.parquet")
pd.testing.assert_frame_equal(after[before.columns], before)
assert after.answer.notna().all() and pq.read_metadata("out.parquet").num_row_groups > 1`,
    space.folder,
  );
});
