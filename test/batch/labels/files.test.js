// The files of --questions and --examples, and gold cells, as people write them.
import { describe, expect, test } from "vitest";
import { addExamplesFile } from "../../../dist/batch/labels/examples.js";
import { Gold, goldColumnsOf } from "../../../dist/batch/labels/gold.js";
import { LabelSet } from "../../../dist/batch/labels/label-set.js";
import { readQuestionsFile } from "../../../dist/batch/labels/questions-file.js";
import { orderedObject } from "../../../dist/protocol/json.js";
import { DEFAULT_LIMITS } from "../../../dist/protocol/limits.js";
import { workspace } from "../command.js";

const choice = (...labels) => ({
  type: "choice",
  criteria: orderedObject(labels.map((label) => [label, null])),
});
const read = (content) => readQuestionsFile(workspace().write("q.yaml", content), DEFAULT_LIMITS);

describe("a file of questions", () => {
  const YAML = `team:
  type: choice
  instructions: Which team?
  criteria:
    café: Drinks
    other:
`;
  const TEAM = {
    team: { type: "choice", instructions: "Which team?", criteria: { café: "Drinks", other: null } },
  };

  test.each([
    ["YAML", YAML],
    ["JSON with tabs", JSON.stringify(TEAM, null, "\t")],
    ["a whole request", JSON.stringify({ state: "Hi", questions: TEAM })],
    ["a byte-order mark and CRLF", `\ufeff${YAML.replaceAll("\n", "\r\n")}`],
    ["UTF-16", Buffer.from(`\ufeff${YAML}`, "utf16le")],
    ["a pasted code block", `\`\`\`yaml\n${YAML}\`\`\`\n`],
  ])("may be %s", async (_, content) => expect(await read(content)).toEqual(TEAM));

  test("keeps the text and the order of labels that YAML would take for other types", async () => {
    const labels = [
      "yes",
      "no",
      "10",
      "1",
      "01",
      "1.0",
      "null",
      "~",
      "true",
      "1e3",
      "2024-01-01",
      "__proto__",
    ];
    const asMap = `q:\n  type: choice\n  criteria:\n${labels.map((label) => `    ${label}: 007\n`).join("")}`;
    expect(Object.entries((await read(asMap)).q.criteria)).toEqual(labels.map((label) => [label, "007"]));
    const asList = `q: {type: choice, criteria: [${labels}], examples: [{state: 12, answer: null}]}`;
    const { q } = await read(asList);
    expect([Object.keys(q.criteria), q.examples]).toEqual([labels, [{ state: "12", answer: "null" }]]);
  });

  test("gives each example's answer the type of its question", async () => {
    const { angry, stars, urgency } = await read(`
angry: {type: noul, instructions: Angry?, examples: [{state: Grr, answer: Yes}, {state: Hi, answer: false}]}
stars: {type: score, criteria: [1, 2, 3], examples: [{state: Fine, answer: 2}]}
urgency: {type: score, criteria: [later, now], examples: [{state: Help, answer: now}, {state: Hi, answer: 0}]}`);
    const answers = [angry, stars, urgency].map(({ examples }) => examples.map(({ answer }) => answer));
    expect(answers).toEqual([[true, false], [1], [1, 0]]);
  });

  test.each([
    ["", "must give each question a name"],
    ["type: choice\ncriteria: [a, b]", "must give each question a name"],
    ["q:\n  type: choice\n  criteria:\n    a: x\n    a: y", "must be unique at line 5"],
    ["q:\n  type: noul\n  instructions: Say: is it?", "at line 3"],
    ["q:\n\ttype: noul", "Indent with spaces"],
    ["q: {type: boolean, instructions: Is it?}", "questions.q"],
    ["q: {type: choice, critera: [a, b]}", "q.critera is not a known field"],
    [
      "q: {type: choice, criteria: [a, b], examples: [{state: x, answer: c}]}",
      'Example 1 of "q" has the answer "c"',
    ],
    ["q: {type: choice, criteria: [a, b], examples: [{text: x, answer: a}]}", "needs a state and an answer"],
    ["q: &loop {type: noul, instructions: *loop}", "q.yaml"],
    [Buffer.from(YAML, "latin1"), "not UTF-8"],
  ])("%j is refused with its cause", (content, message) => expect(read(content)).rejects.toThrow(message));
});

describe("a table of examples", () => {
  const SETS = [new LabelSet("team", choice("billing", "delivery")), new LabelSet("angry", { type: "noul" })];

  async function examplesIn(content, options) {
    const said = [];
    const sets = await addExamplesFile(workspace().write("examples", content), SETS, {
      templates: { prompt: "Ticket: {{text}}" },
      goldColumns: new Map(),
      limits: DEFAULT_LIMITS,
      say: (notice) => said.push(notice),
      ...options,
    });
    return { said, examples: sets.map(({ question }) => question.examples) };
  }

  test.each([
    ["CSV", "text,team,angry\nLate!,delivery,true\nA bill,billing,\n"],
    [
      "a spreadsheet's CSV",
      "\ufeffMy examples;;\r\nAngry;Text;Team\r\nYES;Late!; Delivery\r\n;;\r\n;A bill;BILLING\r\n",
    ],
    ["JSON", '[{"text": "Late!", "team": "delivery", "angry": true}, {"text": "A bill", "team": "billing"}]'],
  ])("in %s goes through the prompt, and an empty cell is no example", async (_, content) => {
    expect((await examplesIn(content)).examples).toEqual([
      [
        { state: "Ticket: Late!", answer: "delivery" },
        { state: "Ticket: A bill", answer: "billing" },
      ],
      [{ state: "Ticket: Late!", answer: true }],
    ]);
  });

  test("may have its answers under the gold column's name, and says which questions have none", async () => {
    const { said, examples } = await examplesIn("text,gold\nA bill,billing\n", {
      goldColumns: new Map([["team", "gold"]]),
    });
    expect(examples).toEqual([[{ state: "Ticket: A bill", answer: "billing" }], undefined]);
    expect(said).toEqual([expect.stringContaining('a column named "angry"')]);
  });

  test.each([
    ["text,label\nA bill,billing\n", 'a column named "team", "angry". The columns are: "text", "label".'],
    ["text,team\nA bill,billing\nLate,shipping\n", 'Line 3 has the answer "shipping", which is no label.'],
    ["body,team\nA bill,billing\n", "The prompt uses {{text}}"],
    ["text,team\nA bill, again,billing\n", "Line 2 has 3 cells"],
    [`text,team\n${"A bill,billing\n".repeat(50)}`, "takes the examples over"],
  ])("%j is refused with its cause", (content, message) =>
    expect(examplesIn(content, { limits: { ...DEFAULT_LIMITS, maxRequestBytes: 1024 } })).rejects.toThrow(
      message,
    ),
  );
});

test.each([
  [
    choice("card lost", "café"),
    { " Card  Lost ": 0, cardlost: 0, "CAFE\u0301\u00a0": 1, card_lost: undefined, cafe: undefined },
  ],
  [choice("0", "1", "01"), { "1.0": 1, "01": 2, "-1": undefined, 1.5: undefined }],
  [choice("US", "us"), { US: 0, "us ": 1, Us: undefined }],
  [{ type: "noul" }, { TRUE: 0, Yes: 0, "0.0": 1, n: 1, maybe: undefined }],
  [
    { type: "score", criteria: ["can wait", "now"] },
    { 0: 0, Now: 1, 2: undefined },
  ],
  [
    { type: "score", criteria: ["1", "2", "3"] },
    { 1: 0, 3: 2, 0: undefined },
  ],
])("a cell finds its label among %j", (question, expected) => {
  const set = new LabelSet("q", question);
  for (const [text, label] of Object.entries(expected)) expect(set.find(text), text).toBe(label);
});

test("--gold names a column, and its question where there are several", () => {
  expect([...goldColumnsOf(["a=b"], ["team"])]).toEqual([["team", "a=b"]]);
  expect(Object.fromEntries(goldColumnsOf(["team=x", "Angry"], ["team", "angry"]))).toEqual({
    team: "x",
    angry: "Angry",
  });
  expect(() => goldColumnsOf(["x"], ["team", "angry"])).toThrow("must be NAME=COLUMN");
});

test("gold that documents lack is named as missing, though their text is no column of the output either", () => {
  const gold = new Gold([new LabelSet("team", choice("a", "b"))], new Map([["team", "checked"]]), ["text"]);
  gold.readerFor(["file", "page"]);
  expect(() => gold.check(["file", "page"])).toThrow('No column is named "checked"');
});
