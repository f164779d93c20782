// --questions, --examples and --choices, from the table to its columns: offline, and on a server.
import { tmpdir } from "node:os";
import { parse } from "csv-parse/sync";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { isSampled } from "../../../dist/cli/batch/estimate.js";
import { InputScan } from "../../../dist/cli/batch/input-scan.js";
import { DEFAULT_LIMITS } from "../../../dist/protocol/limits.js";
import { realModel } from "../../support/models.js";
import { startFleet } from "../../support/service.js";
import { SMALL_ENGINE, workspace } from "../command.js";
import { inProcessWorkspace } from "../in-process.js";
import { python } from "../pandas.js";

const QUESTIONS = `
team: {type: choice, instructions: Which team?, criteria: {"2": Bills, "1": Parcels, no: Neither}}
angry: {type: noul, instructions: Angry?}
stars: {type: score, instructions: Stars?, criteria: [1, 2, 3]}`;
const COLUMNS = ["team", "angry", "stars"].flatMap((name) => [name, `${name}_confidence`]);
const rowsOf = (space, name) => parse(space.read(name), { columns: true });
const savedIn = (space, name) => space.results(`${name}.progress`).filter((line) => "row" in line);
const likeliest = (probabilities) => Object.entries(probabilities).sort(([, a], [, b]) => b - a)[0];

function setUp(where = [], space = inProcessWorkspace()) {
  space.write("in.csv", "text,gold\nOne,1\nTwo,2\nThree,no\nOne,\n");
  space.write("q.yaml", QUESTIONS);
  const run = (...flags) => space.run(["in.csv", "--prompt", "{{text}}", ...flags, ...where]);
  return { space, run, ask: (...flags) => run("--questions", "q.yaml", ...flags) };
}

let fleet;
beforeAll(async () => {
  fleet = await startFleet({ workerFlags: SMALL_ENGINE });
});
afterAll(() => fleet?.stop());

describe.each([
  ["offline", () => []],
  ["on a server", () => ["--server", fleet.url]],
])("%s", (_, where) => {
  test("each question gives its likeliest answer and its probability, and a run resumes with --gold", async () => {
    const { space, ask } = setUp(where());
    expect((await ask("-o", "out.csv", "--limit", 2)).code).toBe(0);
    const { code, output } = await ask("-o", "out.csv", "--gold", "team=gold", "--report", "report.html");
    expect([code, output]).toEqual([
      0,
      expect.stringMatching(/1 row to run.*share its answer: 1.*of 3 gold rows/s),
    ]);
    expect(space.read("report.html")).toContain("Confusion matrix");

    const rows = rowsOf(space, "out.csv");
    expect(Object.keys(rows[0])).toEqual(["text", "gold", ...COLUMNS, "error"]);
    for (const { row, result } of savedIn(space, "out.csv")) {
      const { team, angry, stars } = result.response.body.answers;
      const [level, probability] = likeliest(stars.probabilities);
      const expected = [
        likeliest(team.probabilities),
        likeliest({ true: angry.noul, false: 1 - angry.noul }),
        [String(Number(level) + 1), probability],
      ].flatMap(([label, confidence]) => [label, String(Number(confidence.toFixed(6)))]);
      expect(COLUMNS.map((name) => rows[row][name])).toEqual(expected);
    }
  });

  test("new examples need --update, and too many are refused before any row is run or lost", async () => {
    const { space, ask } = setUp(where());
    space.write("few.csv", "text,team\nA bill,2\n");
    space.write(
      "many.csv",
      `text,team\n${Array.from({ length: 300 }, (_, at) => `A bill for ${at},2\n`).join("")}`,
    );
    await ask("-o", "out.csv");
    const progress = space.read("out.csv.progress");
    const tooMany = await ask("-o", "out.csv", "--examples", "many.csv", "--update");
    expect(tooMany).toEqual({ code: 1, output: expect.stringMatching(/1024 tokens.*examples: 300/) });
    const changed = await ask("-o", "out.csv", "--examples", "few.csv");
    expect(changed).toEqual({
      code: 1,
      output: expect.stringContaining("the questions or their examples changed"),
    });
    expect(space.read("out.csv.progress")).toBe(progress);

    const tokens = () =>
      savedIn(space, "out.csv").find(({ row }) => row === 0).result.response.body.usage.input_tokens;
    const before = tokens();
    expect((await ask("-o", "out.csv", "--examples", "few.csv", "--update")).code).toBe(0);
    expect(tokens()).toBeGreaterThan(before);
  });

  test("--truncate cuts a row that is too long", async () => {
    const { space, ask } = setUp(where());
    space.write("in.csv", `text\nShort\n${"Long ".repeat(2000)}\n`);
    expect((await ask("-o", "out.csv")).code).toBe(3);
    const ran = await ask("-o", "out.csv", "--truncate");
    expect(ran).toEqual({ code: 0, output: expect.stringMatching(/1 row to run.*\(--truncate\): 1/s) });
  });

  test("--estimate runs a sample, and writes nothing", async () => {
    const { space, ask } = setUp(where(), workspace());
    const ran = await ask("-o", "out.csv", "--estimate");
    expect(ran).toEqual({
      code: 0,
      output: expect.stringMatching(/Rows: 4.*Sample: 3 rows in .*Estimated time: \d/s),
    });
    expect(() => space.read("out.csv.progress")).toThrow("ENOENT");
  });
});

test("--dry-run counts the prompt tokens that a run has", async () => {
  const { space, run } = setUp([], workspace());
  space.write("in.csv", "text\nOne\nTwo\n");
  const [, tokens] = /Tokens: (\S+) in prompts/.exec((await run("--choices", "a,b", "-o", "out.csv")).output);
  expect((await run("--choices", "a,b", "--dry-run")).output).toContain(`Prompt tokens: ${tokens}\n`);
});

test("too many choices are one error, with the limit", async () => {
  const ran = await setUp().run("-o", "out.csv", "--choices", [...Array(256).keys()].join());
  expect(ran).toEqual({ code: 1, output: expect.stringMatching(/^plateau: .*255.*\n$/) });
});

test("every format has the columns, with their types", async () => {
  const { space, ask } = setUp();
  for (const format of ["jsonl", "parquet", "xlsx"])
    expect((await ask("-o", `out.${format}`, "--gold", "team=gold", "--target-accuracy", 0.9)).code).toBe(0);
  await python(
    `
tables = [
    [json.loads(line) for line in open("out.jsonl")],
    pq.read_table("out.parquet").to_pylist(),
    [dict(zip(header, row)) for header, *rows in [openpyxl.load_workbook("out.xlsx").active.values] for row in rows],
]
types = dict(team=str, team_confidence=float, team_review=bool, angry=bool, angry_confidence=float, stars=int, stars_confidence=float)
for table in tables:
    assert len(table) == 4 and list(table[0]) == ["text", "gold", *types, "error"], table
    assert all(type(row[name]) is kind for row in table for name, kind in types.items()), table`,
    space.folder,
  );
});

test("--choices is the question named answer, and a --system with no fields is its instructions", async () => {
  const { space, run, ask } = setUp();
  await run("-o", "out.csv", "--choices", 'a, "b, c"', "--system", "Which?", "--confidence");
  const written = space.read("out.csv");
  expect(written).toMatch(/^text,gold,answer,answer_confidence,error\n/);
  space.write("q.yaml", 'answer: {type: choice, instructions: Which?, criteria: [a, "b, c"]}');
  expect((await ask("-o", "out.csv", "--max-tokens", 3)).output).toMatch(
    /do nothing: --max-tokens.*0 rows to run/s,
  );
  expect(space.read("out.csv")).toBe(written);
});

test("--choices with examples labels plain cases rightly, even with a small model", async () => {
  const space = inProcessWorkspace();
  space.write(
    "examples.csv",
    "text,answer\nThe team lost the game.,sports\nHe ran a record marathon.,sports\nFry the eggs.,cooking\nAdd salt to the soup.,cooking\n",
  );
  const texts = {
    sports: ["The striker scored twice in the final.", "She won the tennis match in straight sets."],
    cooking: ["Simmer the onions in butter, then add flour.", "Bake the loaf for forty minutes."],
  };
  space.write(
    "in.jsonl",
    Object.entries(texts).flatMap(([gold, all]) => all.map((text) => ({ text, gold }))),
  );
  const flags = [
    "--prompt",
    "{{text}}",
    "--choices",
    "sports,cooking",
    "--examples",
    "examples.csv",
    "--gold",
    "gold",
    "--model",
    await realModel(),
  ];
  expect((await space.run(["in.jsonl", "-o", "out.csv", ...flags])).output).toContain("Accuracy: 100.0%");
});

test("a batch line for /v1/systemone runs beside flags for sampling", async () => {
  const space = inProcessWorkspace();
  const body = { state: "Hi", questions: { q: { type: "noul", instructions: "Is it?" } } };
  space.write("in.jsonl", [{ custom_id: "a", url: "/v1/systemone", body }]);
  expect((await space.run(["in.jsonl", "-o", "out.csv", "--max-tokens", 4])).code).toBe(0);
  expect(JSON.parse(rowsOf(space, "out.csv")[0].answer).q.type).toBe("noul");
});

test("the rows on disk do not repeat the examples", async () => {
  const examples = Array.from({ length: 100 }, (_, at) => ({
    state: `Example ${at} `.repeat(20),
    answer: true,
  }));
  const questions = { q: { type: "noul", instructions: "Is it?", examples } };
  const source = {
    inputs: [
      workspace().write("in.csv", `text\n${Array.from({ length: 50 }, (_, at) => `Row ${at}\n`).join("")}`),
    ],
    settings: { prompt: "{{text}}", questions, defaults: {} },
    limits: DEFAULT_LIMITS,
    signal: new AbortController().signal,
  };
  const scan = await InputScan.of(source, tmpdir(), "nothing");
  const bytes = await scan.plan.flush().finally(() => scan[Symbol.asyncDispose]());
  expect([scan.rowsToCompute, bytes < JSON.stringify(questions).length]).toEqual([50, true]);
});

test("an estimate's sample has about its size, from all over the file", () => {
  const sampleOf = (size, total) => [...Array(total).keys()].filter((place) => isSampled(place, size, total));
  for (let total = 1; total < 300; total++)
    for (const size of [1, 32, 128])
      expect(Math.min(size, total) - sampleOf(size, total).length).toBeLessThan(size / 8);
  const sample = sampleOf(32, 6000);
  expect([sample.length, new Set(sample.map((place) => Math.floor(place / 1000))).size]).toEqual([32, 6]);
});
