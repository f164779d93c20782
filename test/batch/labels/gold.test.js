// --gold, --target-accuracy and the summary's warnings, on runs whose answers are known.
import { parse } from "csv-parse/sync";
import { expect, test } from "vitest";
import { inProcessWorkspace } from "../in-process.js";
import { scriptedRun } from "./scripted.js";

const LABELS = ["billing", "late parcel", "bug"];
const rowsOf = (space) => parse(space.read("out.csv"), { columns: true });
const rowsFrom = (list) =>
  list.map(([gold, answer, confidence = 0.9, coverage], at) => ({
    text: `Row ${at}`,
    gold,
    answer,
    confidence,
    coverage,
  }));

test("the summary has the accuracy, each label's precision and recall, and the confusions", async () => {
  const rows = rowsFrom([
    ["billing", "billing"],
    [" BILLING ", "billing"],
    ["Late  Parcel", "billing"],
    ["late parcel", "billing"],
    ["late parcel", "late parcel"],
    ["bug", "late parcel"],
    ["biling", "billing"],
    ["", "billing"],
  ]);
  const { space, run } = await scriptedRun(LABELS, rows);
  const { output } = await run("--gold", "gold");
  expect(output).toContain("0 rows to run");
  expect(output.slice(output.indexOf("team:"))).toBe(`\
team: billing 6 (75%), late parcel 2 (25%). Low confidence (under 0.7): 0 rows.
  Accuracy: 50.0% (3 of 6 gold rows; 95% interval 18.8% to 81.2%).
    label        precision     recall  gold rows
    billing          50.0%     100.0%          2
    late parcel      50.0%      33.3%          3
    bug                  -       0.0%          1
  Commonest confusions: late parcel taken for billing (2), bug taken for late parcel (1).
  The confidence is the model's own. Calibration takes 100 gold rows.
  Gold cells that are no label, and are not scored: 1, such as "biling" (row-7).
`);

  expect((await run("--gold", "team=gold", "--target-accuracy", "95%")).output).toContain(
    "No threshold reaches 95% accuracy with 95% certainty, so team_review marks every row. That takes at least 59 gold rows, and there are 6.",
  );
  expect(rowsOf(space).map((row) => row.team_review)).toEqual(Array(8).fill("true"));
});

test("with enough gold the confidence is calibrated, and the rows under the threshold are marked", async () => {
  // The 60 surest gold rows are right, and of the other 60 every second one is. The model is sure of them all.
  const gold = Array.from({ length: 120 }, (_, at) => [
    at < 60 || at % 2 ? LABELS[at % 3] : LABELS[(at + 1) % 3],
    LABELS[at % 3],
    1 / (1 + Math.exp(at / 20 - 9)),
  ]);
  const { space, run } = await scriptedRun(
    LABELS,
    rowsFrom([...gold, ["", "bug", 0.9999], ["", "bug", 0.5]]),
  );
  const { output } = await run("--gold", "gold", "--target-accuracy", 0.9);
  expect(output).toContain("0 rows to run");
  const [, before, after] = /its error fell from ([\d.]+) to ([\d.]+)\./.exec(output).map(Number);
  expect([before > 0.2, after < before / 2]).toEqual([true, true]);

  const rows = rowsOf(space);
  expect(Object.keys(rows[0])).toEqual(["text", "gold", "team", "team_confidence", "team_review", "error"]);
  const meanConfidence = rows.slice(0, 120).reduce((sum, row) => sum + row.team_confidence / 120, 0);
  expect(meanConfidence).toBeCloseTo(0.75, 1);
  const threshold = Number(/A confidence of ([\d.]+) or more reaches 90% accuracy/.exec(output)[1]);
  expect(rows.map((row) => row.team_review)).toEqual(
    rows.map((row) => String(row.team_confidence < threshold)),
  );
  // One mistake in 62 passes the test at half of the risk, and two in 63 do not.
  expect(output).toContain("(61 of 62 such gold rows are right). team_review marks the rest: 59 rows.");

  expect((await run("--gold", "gold", "--target-accuracy", 0.97)).output).toContain("or lower the target");
});

test("the summary warns of one label on nearly every row, and of labels with almost no probability", async () => {
  async function summaryOf(rowAt) {
    const { run } = await scriptedRun(LABELS, rowsFrom(Array.from({ length: 12 }, (_, at) => rowAt(at))));
    return (await run()).output;
  }
  const oneLabel = await summaryOf((at) => ["", at > 0 ? "bug" : "billing"]);
  expect(oneLabel).toMatch(/One label took nearly every row: "bug" has 11 of 12\..*add --examples/);
  expect(oneLabel).not.toContain("almost no probability");
  const guesses = await summaryOf((at) => ["", LABELS[at % 3], 0.34, at < 6 ? 0.001 : 0.9]);
  expect(guesses).toMatch(/almost no probability .* in 6 of 12 rows.*add --examples/);
  expect(guesses).not.toContain("One label");
});

test("examples and failed rows are never scored, and the gold may be in one input of several", async () => {
  const space = inProcessWorkspace();
  space.write("gold.csv", `text,gold\nA  BILL,a\nInline,b\nNew,a\n${"Long ".repeat(2000)},a\n`);
  space.write("rest.csv", "text\nMore\n");
  space.write("examples.csv", "text,gold\nA bill,a\n");
  space.write("q.yaml", "q: {type: choice, criteria: [a, b], examples: [{state: Inline, answer: b}]}");
  const { code, output } = await space.run([
    ...["gold.csv", "rest.csv", "-o", "out.csv", "--prompt", "Ticket: {{text}}", "--questions", "q.yaml"],
    ...["--examples", "examples.csv", "--gold", "gold", "--target-accuracy", 0.5],
  ]);
  expect(code, output).toBe(3);
  expect(output).toMatch(/\([01] of 1 gold rows/);
  expect(output).toContain("also examples, and are not scored: 2.");
  expect(output).toContain("Gold rows that failed, and are not scored: 1.");
  expect(rowsOf(space)[3]).toMatchObject({
    q: "",
    q_review: "true",
    error: expect.stringContaining("Add --truncate"),
  });
});

test.each([
  [["--gold", "truth"], 'No column is named "truth". The columns are: "text", "gold", "other".'],
  [["--gold", "other"], 'such as "x" (row-1). No cell has one of "a", "b".'],
  [["--gold", "text"], 'The prompt shows the model the gold column "text"'],
])("%j is refused before any row runs", async (flags, message) => {
  const space = inProcessWorkspace();
  space.write("in.csv", "text,gold,other\nOne,a,x\n");
  const ran = await space.run([
    "in.csv",
    "-o",
    "out.csv",
    "--prompt",
    "{{text}}",
    "--choices",
    "a,b",
    ...flags,
  ]);
  expect(ran).toEqual({ code: 1, output: expect.stringContaining(message) });
  expect(() => space.read("out.csv.progress")).toThrow("ENOENT");
});
