// `plateau batch` with an engine of its own: what it writes, and what it refuses.
import { existsSync, linkSync, readdirSync, symlinkSync } from "node:fs";
import { Ajv } from "ajv";
import { parse } from "csv-parse/sync";
import { expect, onTestFinished, test } from "vitest";
import { generatedModel } from "../support/models.js";
import { chatRow, computedTokens, documentQuestions, jsonl, promptTokensOf, workspace } from "./command.js";
import { startWitness } from "./witness.js";

const errorOf = ({ response }) => response.body.error;

test("bad rows fail alone and in place, and any custom_id comes back unchanged", async () => {
  const space = workspace();
  const ids = [
    "",
    "a:b/../c",
    "__proto__",
    "line\nbreak\u2028",
    "\0",
    "\ud800",
    "\ud801",
    "7",
    "é".repeat(5000),
  ];
  const bad = [
    '{"custom_id": "torn", "body": {',
    JSON.stringify(chatRow("7", "Again")),
    JSON.stringify(chatRow("hot", "Hi", { temperature: "hot" })),
    JSON.stringify({ ...chatRow("image", "Hi"), url: "/v1/images/generations" }),
    JSON.stringify(chatRow("long", "x".repeat(2000))),
    JSON.stringify(chatRow("other", "Hi", { model: "other" })),
  ];
  const good = ids.map((id, index) => chatRow(id, `Row ${9 - index}`));
  space.write(
    "in.jsonl",
    `${jsonl(good)}\n${bad.join("\n")}\n${jsonl([chatRow("last", "Hi", { stream: true })])}`,
  );

  const { code, output } = await space.run(["in.jsonl", "-o", "out.jsonl"]);
  expect(code, output).toBe(3);
  expect(output).toMatch(/in\.jsonl:11: .*not valid JSON[\s\S]*in\.jsonl:14: .*url[\s\S]*\d+\/16 rows/);
  expect(output).toMatch(/Wrote 16 rows to out\.jsonl in \w+.*; 5 failed/);
  const results = space.results("out.jsonl");
  expect(results.map((row) => [row.custom_id, row.line, row.response.status_code])).toEqual([
    ...ids.map((id, index) => [id, index + 1, 200]),
    [null, 11, 400],
    ["7", 12, 400],
    ["hot", 13, 400],
    ["image", 14, 400],
    ["long", 15, 400],
    ["other", 16, 200],
    ["last", 17, 200],
  ]);
  expect(errorOf(results[10]).message).toBe('custom_id "7" on line 12 is already used on line 8.');
  expect(results.every(({ error }) => error === null)).toBe(true);
  expect(results[0]).toMatchObject({
    id: expect.stringMatching(/^batch_req_/),
    response: { body: { object: "chat.completion", model: "tiny" } },
    memory: { retained_bytes: 0 },
  });
  expect(results[0].memory.kv_tokens_peak).toBeGreaterThan(0);

  const retried = await space.run(["in.jsonl", "-o", "out.jsonl", "--retry-failed", "--context", 4096]);
  expect(retried.output).toMatch(/4 failed/);
  const again = space.results("out.jsonl");
  expect(again[13].response.status_code).toBe(200);
  expect([...again.slice(0, 9), again[15]]).toEqual([...results.slice(0, 9), results[15]]);
  expect(readdirSync(space.folder).sort()).toEqual(["in.jsonl", "out.jsonl", "out.jsonl.progress"]);
});

test("a table comes back with its columns, an answer and an error, and with no formula", async () => {
  const space = workspace();
  space.write("in.csv", 'ID;Text\n1;=1+1\n2;"two\nlines"\n3;a;b\n-4;@home\n');
  const schema = { type: "string", enum: ["yes"] };
  space.write("schema.json", JSON.stringify(schema));
  const flags = ["--prompt", "Classify: {{text}}", "--system", "Row {{id}}", "--schema", "schema.json"];
  const { code, output } = await space.run(["in.csv", "-o", "out.csv", ...flags]);
  expect(code, output).toBe(3);
  expect(parse(space.read("out.csv"))).toEqual([
    ["ID", "Text", "answer", "error"],
    ["1", "'=1+1", '"yes"', ""],
    ["2", "two\nlines", '"yes"', ""],
    ["3", "a", "", expect.stringMatching(/^Line 5 has 3 cells, but the header has 2/)],
    ["-4", "'@home", '"yes"', ""],
  ]);
});

test("--schema holds every answer, and a schema that cannot be used is one error", async () => {
  const space = workspace();
  const properties = { label: { enum: ["good", "bad"] }, stars: { type: "integer", minimum: 1, maximum: 5 } };
  const schema = { type: "object", properties, required: ["label", "stars"], additionalProperties: false };
  space.write(
    "schema.json",
    JSON.stringify({ type: "json_schema", json_schema: { name: "review", schema } }),
  );
  space.write(
    "in.jsonl",
    Array.from({ length: 20 }, (_, index) => ({ text: `Review ${index}` })),
  );
  const args = ["in.jsonl", "-o", "out.jsonl", "--prompt", "{{text}}", "--raw", "--schema", "schema.json"];
  const { code, output } = await space.run(args);
  expect(code, output).toBe(0);
  const answers = space.results("out.jsonl").map(({ response }) => JSON.parse(response.body.choices[0].text));
  const fits = new Ajv().compile(schema);
  expect(answers.filter((answer) => fits(answer))).toHaveLength(20);

  space.write("schema.json", JSON.stringify({ $ref: "#/$defs/missing" }));
  expect(await space.run(args)).toEqual({
    code: 1,
    output: expect.stringMatching(/^plateau: --schema .*missing.*\n$/),
  });
});

test("a changed input, model or setting is refused, and --restart starts over", async () => {
  const space = workspace();
  const rows = [chatRow("a", "One"), chatRow("b", "Two")];
  space.write("in.jsonl", rows);
  const run = (...flags) => space.run(["in.jsonl", "-o", "out.jsonl", ...flags]);
  expect((await run()).code).toBe(0);
  const saved = () => [space.read("out.jsonl"), space.read("out.jsonl.progress")];
  const before = saved();

  const refusal = (what) => ({ code: 1, output: expect.stringContaining(`were made, ${what} changed.`) });
  const otherWeights = await generatedModel({ name: "tiny", seed: 2 });
  expect(await run("--model", otherWeights, "--top-k", 3)).toEqual(refusal("--top-k and the model"));
  space.write("in.jsonl", rows.toReversed());
  expect(await run()).toEqual(refusal("the input"));
  expect(saved()).toEqual(before);

  space.write("in.jsonl", rows);
  expect(await run("--slots", 2)).toEqual({
    code: 0,
    output: expect.stringContaining("2 of 2 rows are saved"),
  });
  expect(saved()).toEqual(before);

  space.write("in.jsonl", rows.toReversed());
  expect((await run("--restart")).code).toBe(0);
  expect(space.results("out.jsonl").map((row) => row.custom_id)).toEqual(["b", "a"]);
});

test("an output that is the input, or is someone's file, is left alone", async () => {
  const space = workspace();
  const text = jsonl([chatRow("a", "One")]);
  const input = space.write("in.jsonl", text);
  symlinkSync(input, space.path("soft.jsonl"));
  linkSync(input, space.path("hard.progress"));
  for (const name of ["./in.jsonl", "soft.jsonl", "hard"]) {
    const answer = await space.run(["in.jsonl", "-o", name, "--restart"]);
    expect(answer).toEqual({ code: 1, output: expect.stringContaining("is the input") });
  }
  space.write("notes.txt", "Mine");
  expect((await space.run(["in.jsonl", "-o", "notes.txt"])).output).toMatch(/exists, with no progress file/);
  expect([space.read("in.jsonl"), space.read("notes.txt")]).toEqual([text, "Mine"]);
});

test("a field that no column has is an error before any model work", async () => {
  const space = workspace();
  space.write("in.csv", "id,review\n1,Fine\n");
  const answer = await space.run([
    "in.csv",
    "-o",
    "out.csv",
    "--prompt",
    "{{text}}",
    "--model",
    "absent.gguf",
  ]);
  const output =
    'plateau: in.csv: The prompt uses {{text}}, but no column has that name. The columns are: "id", "review".\n';
  expect(answer).toEqual({ code: 1, output });
  expect(readdirSync(space.folder)).toEqual(["in.csv"]);
});

test("a shuffled file of 6 documents x 8 questions computes each document about once", async () => {
  const space = workspace();
  const rows = documentQuestions(1);
  space.write("in.jsonl", rows);
  const { all, fewest } = await promptTokensOf(rows);
  expect(fewest).toBeLessThan(all / 5);

  const dry = await space.run(["in.jsonl", "-o", "out.jsonl", "--dry-run"]);
  const figures = [...dry.output.matchAll(/: ([\d,]+)/g)].map((match) =>
    Number(match[1].replaceAll(",", "")),
  );
  expect([dry.code, ...figures]).toEqual([0, 48, 0, all, all - fewest]);
  expect(existsSync(space.path("out.jsonl.progress"))).toBe(false);

  // A prefix stays only while a row in the engine has it. Unpaced, the tiny model can finish every row in flight
  // during one pause of the command, as no real model would.
  const witness = await startWitness({ stepMs: 10 });
  onTestFinished(witness.close);
  // The second pool holds little more than one document.
  for (const flags of [
    ["--slots", 16],
    ["--kv-tokens", 1024],
  ]) {
    const { code, output } = await space.run(["in.jsonl", "-o", "out.jsonl", "--restart", ...flags], {
      env: witness.env(),
    });
    expect(code, output).toBe(0);
    const computed = computedTokens(space.results("out.jsonl"));
    console.log(`${flags.join(" ")}: ${computed} prompt tokens computed of ${all}; the fewest is ${fewest}`);
    expect(computed).toBeGreaterThanOrEqual(fewest);
    expect(computed).toBeLessThanOrEqual(1.1 * fewest);
  }
});

const DRY_RUN_WITH_SCHEMA = ["in.csv", "--prompt", "{{text}}", "--schema", "schema.json", "--dry-run"];

test("an input or a schema that is not Unicode stops the command before any model work", async () => {
  const space = workspace();
  space.write("in.csv", Buffer.from("id,text\n1,Très bien\n", "latin1"));
  space.write("schema.json", Buffer.from('{"enum": ["génial"]}', "latin1"));
  const args = ["in.csv", "-o", "out.csv", "--prompt", "{{text}}", "--model", "absent.gguf"];
  expect(await space.run(args)).toEqual({
    code: 1,
    output: expect.stringMatching(/^plateau: in\.csv: Line 2 is not UTF-8.*--encoding windows-1252/),
  });
  expect(await space.run([...args, "--schema", "schema.json"])).toEqual({
    code: 1,
    output: expect.stringMatching(/^plateau: --schema schema\.json: it is not UTF-8/),
  });
});

test("rows of units and totals get a notice, and a schema may be in a code fence", async () => {
  const space = workspace();
  space.write("in.csv", "id,text,price\n,,EUR\n1,Good,4\nTotal,,4\n");
  space.write("schema.json", '```json\r\n{"enum": ["good"]}\r\n```\r\n');
  const { code, output } = await space.run(DRY_RUN_WITH_SCHEMA);
  expect(code, output).toBe(0);
  expect(output).toContain('in.csv: On line 2, "text" is empty. Rows with an empty field (2 in all) run');
  expect(output).toContain("Rows: 3");
});
