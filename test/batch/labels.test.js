// Labels with their confidence, vectors, and batch lines for every endpoint: offline, and on a server.
import { parse } from "csv-parse/sync";
import { expect, onTestFinished, test } from "vitest";
import expected from "../expected/confidence.json";
import { realEmbedder } from "../support/encoders.js";
import { realModel } from "../support/models.js";
import { startFleet } from "../support/service.js";
import { chatRow, SMALL_ENGINE, workspace } from "./command.js";
import { batchesAt } from "./hosted.js";
import { python } from "./pandas.js";

const TICKETS = `id,text\n${Array.from({ length: 12 }, (_, id) => `${id},${"Ticket ".repeat(id)}${id}\n`).join("")}`;
/** Two of them start alike, and one has a comma. */
const CHOICES = ["bill", "billing, late", "bug"];
const rowsOf = (space, name) => parse(space.read(name), { columns: true });
const choicesOf = (space, name) => space.results(name).map(({ response }) => response.body.choices[0]);

function setUp(where = []) {
  const space = workspace();
  space.write("in.csv", TICKETS);
  async function run(output, ...flags) {
    const ran = await space.run(["in.csv", "-o", output, "--prompt", "{{text}}", ...flags, ...where]);
    expect(ran.code, ran.output).toBe(0);
    return ran.output;
  }
  return { space, run };
}

/** `where` is the flags that choose an engine or a server. */
async function expectLikeliestChoices(where) {
  const { space, run } = setUp(where);
  const flags = ["--choices", 'bill, "billing, late",bug'];
  await run("out.jsonl", ...flags);
  const choices = choicesOf(space, "out.jsonl");
  const best = choices.map(({ confidence }) => {
    expect(Object.keys(confidence[""])).toEqual(CHOICES);
    return Object.entries(confidence[""]).sort(([, a], [, b]) => b - a)[0];
  });
  expect(choices.map(({ message }) => message.content)).toEqual(best.map(([label]) => label));

  const said = await run("out.csv", ...flags, "--confidence");
  const rows = rowsOf(space, "out.csv");
  expect(Object.keys(rows[0])).toEqual(["id", "text", "answer", "answer_confidence", "error"]);
  expect(rows.map((row) => [row.answer, Number(row.answer_confidence)])).toEqual(
    best.map(([label, probability]) => [label, expect.closeTo(probability, 2)]),
  );
  const { answer } = rows[0];
  expect(said).toContain(`${answer} ${rows.filter((row) => row.answer === answer).length} (`);
  const unsure = rows.filter((row) => row.answer_confidence < 0.7).length;
  expect(said).toContain(`Low confidence (under 0.7): ${unsure} row`);

  expect(await run("out.csv", ...flags)).toContain("0 rows to run");
  expect(rowsOf(space, "out.csv")).toEqual(rows);
}

test("--choices gives the likeliest and its probability, also in a chat's shape", () =>
  expectLikeliestChoices([]));

test("--confidence adds a column after each enum and boolean, and changes no answer", async () => {
  const { space, run } = setUp();
  const properties = {
    "team/desk": { enum: CHOICES },
    count: { type: "integer", minimum: 0, maximum: 9 },
    urgent: { type: "boolean" },
    stars: { anyOf: [{ enum: [1, 2] }, { type: "null" }] },
  };
  space.write(
    "schema.json",
    JSON.stringify({ type: "object", properties, required: Object.keys(properties) }),
  );
  const flags = ["--schema", "schema.json", "--temperature", 0];
  await run("plain.jsonl", ...flags, "--columns");
  await run("out.jsonl", ...flags, "--confidence");
  const rows = space.results("out.jsonl");
  expect(Object.keys(rows[0])).toEqual([
    ...["id", "text", "team/desk", "team/desk_confidence", "count"],
    ...["urgent", "urgent_confidence", "stars", "stars_confidence", "error"],
  ]);
  expect(rows).toMatchObject(space.results("plain.jsonl"));
  for (const { row, result } of space.results("out.jsonl.progress").filter((line) => "row" in line)) {
    const { confidence } = result.response.body.choices[0];
    expect(rows[row]["team/desk_confidence"]).toBeCloseTo(
      confidence["/team~1desk"][rows[row]["team/desk"]],
      5,
    );
    expect(rows[row].urgent_confidence).toBeCloseTo(confidence["/urgent"][rows[row].urgent], 5);
  }
  const bare = await space.run(["in.csv", "--limit", 1, "--prompt", "{{text}}", "--confidence"]);
  expect(bare).toEqual({ code: 1, output: expect.stringContaining("--confidence needs --choices") });
});

/** In batch lines, --choices constrains the user's own chat. */
async function chosenForLines(space, cases, labels) {
  space.write(
    "lines.jsonl",
    cases.map(({ messages }, at) => chatRow(String(at), "", { messages, max_tokens: null })),
  );
  const flags = ["--choices", labels.join(), "--confidence", "--model", await realModel("F32")];
  const { code, output } = await space.run(["lines.jsonl", "-o", "chosen.jsonl", ...flags]);
  expect(code, output).toBe(0);
  return space.results("chosen.jsonl");
}

test("the confidences in a table are those of transformers, also where values begin alike", async () => {
  const space = workspace();
  const { labels, cases } = expected;
  space.write(
    "in.jsonl",
    cases.map(({ messages: [system, user] }) => ({ system: system.content, text: user.content })),
  );
  const properties = { label: { enum: labels }, refund: { type: "boolean" } };
  space.write("schema.json", JSON.stringify({ type: "object", properties, required: ["label", "refund"] }));
  const flags = ["--system", "{{system}}", "--prompt", "{{text}}", "--confidence", "--temperature", 0];
  async function rowsWith(...more) {
    const model = ["--model", await realModel("F32")];
    const { code, output } = await space.run([
      "in.jsonl",
      "-o",
      "out.jsonl",
      "--restart",
      ...flags,
      ...model,
      ...more,
    ]);
    expect(code, output).toBe(0);
    return space.results("out.jsonl");
  }
  const chosen = await chosenForLines(space, cases, labels);
  const extracted = await rowsWith("--schema", "schema.json");
  for (const [at, { bare, label, refund }] of cases.entries()) {
    const [likeliest, probability] = Object.entries(bare).sort(([, a], [, b]) => b - a)[0];
    expect(chosen[at]).toMatchObject({
      answer: likeliest,
      answer_confidence: expect.closeTo(probability, 2),
    });
    const row = extracted[at];
    expect(row.label_confidence).toBeCloseTo(label[row.label], 2);
    expect(row.refund_confidence).toBeCloseTo(refund[row.label][row.refund], 2);
  }
});

/** `where` is the flags that choose an engine or a server. */
async function expectVectors(where) {
  const space = workspace();
  space.write("in.csv", "text\nA cat sleeps\nThe kitten is napping\nInvoice overdue\nA cat sleeps\n");
  for (const name of ["out.parquet", "out.jsonl"]) {
    const { code, output } = await space.run(["in.csv", "-o", name, "--embed", "{{text}}", ...where]);
    expect([code, output]).toEqual([0, expect.stringContaining("share its answer: 1.")]);
  }
  await python(
    `
import numpy
table = pq.read_table("out.parquet")
assert table.column_names == ["text", "embedding", "error"] and table["embedding"].type.value_type == pa.float32()
cat, kitten, invoice, again = vectors = numpy.stack(table.to_pandas().embedding)
assert vectors.shape == (4, 384) and (cat == again).all() and cat @ kitten > cat @ invoice + 0.3
assert numpy.allclose(vectors, numpy.stack(pd.read_json("out.jsonl", lines=True).embedding), atol=1e-2)`,
    space.folder,
  );
}

test("--embed gives each record its vector, as floats in Parquet", async () =>
  expectVectors(["--model", await realEmbedder(), "--context", 256]));

test("so does a server", async () => {
  const fleet = await startFleet({ model: await realEmbedder() });
  onTestFinished(fleet.stop);
  await expectVectors(["--server", fleet.url]);
});

const AZURE_ROW = { ...chatRow("azure", "Name a colour."), url: "/chat/completions" };
const RESPONSES_ROW = {
  custom_id: "responses",
  method: "POST",
  url: "/v1/responses",
  body: { instructions: "Be brief.", input: "Name a colour." },
};

test("lines with Azure's URL, and for /v1/responses, run as they are and take the flags", async () => {
  const space = workspace();
  space.write("in.jsonl", [{ ...AZURE_ROW, body: { ...AZURE_ROW.body, max_tokens: null } }, RESPONSES_ROW]);
  space.write(
    "schema.json",
    JSON.stringify({ type: "object", properties: { colour: { const: "aquamarine" } }, required: ["colour"] }),
  );
  const run = (...flags) =>
    space.run(["in.jsonl", "-o", "out.csv", "--columns", "--schema", "schema.json", ...flags]);
  expect(await run("--max-tokens", 2)).toEqual({
    code: 3,
    output: expect.stringContaining("(--max-tokens): 2."),
  });
  expect((await run("--max-tokens", 50, "--retry-failed")).code).toBe(0);
  expect(space.read("out.csv")).toBe("custom_id,colour,error\nazure,aquamarine,\nresponses,aquamarine,\n");
});

test("a server gives the same labels, and its Batch API takes those lines too", async () => {
  const fleet = await startFleet({ workerFlags: SMALL_ENGINE });
  onTestFinished(fleet.stop);
  await expectLikeliestChoices(["--server", fleet.url]);

  const batches = batchesAt(fleet.url);
  const responsesRow = { ...RESPONSES_ROW, body: { ...RESPONSES_ROW.body, max_output_tokens: 16 } };
  for (const [row, endpoint, object] of [
    [AZURE_ROW, "/chat/completions", "chat.completion"],
    [AZURE_ROW, "/v1/chat/completions", "chat.completion"],
    [responsesRow, "/v1/responses", "response"],
  ]) {
    const batch = await batches.ended((await batches.create([row], { endpoint })).id);
    expect(batch).toMatchObject({ endpoint, request_counts: { completed: 1 } });
    expect(batch.usage.output_tokens).toBeGreaterThan(0);
    expect((await batches.download(batch.output_file_id))[0].response.body.object).toBe(object);
  }
});
