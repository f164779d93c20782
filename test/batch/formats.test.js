// `plateau batch` from each format to each other, checked by pandas, pyarrow and openpyxl.
import { existsSync, readdirSync } from "node:fs";
import { parse } from "csv-parse/sync";
import { expect, onTestFinished, test } from "vitest";
import { startFleet } from "../support/service.js";
import { SMALL_ENGINE, workspace } from "./command.js";
import { python } from "./pandas.js";
import { filesMadeBy } from "./tables.js";

const made = await filesMadeBy(String.raw`
texts = ["=1+1", "@home", 'Crème 🙂 & <b>"so"</b>', "two\nlines", " _x0041_ ", "a\u2028b", None]
tickets = pd.DataFrame({
    "id": [9007199254740993 + 2 * row for row in range(60)],
    "zip": [f"{row:05d}" for row in range(60)],
    "opened": [datetime.date(2024, 1, 1) + datetime.timedelta(row) for row in range(60)],
    "stars": [row % 5 for row in range(60)],
    "price": [row + 0.25 for row in range(60)],
    "text": [texts[row] if row < len(texts) else f"Ticket {row}" for row in range(60)],
})
tickets.to_csv("tickets.csv", index=False)
tickets.to_csv("tickets.csv.gz", index=False)
tickets.to_parquet("tickets.parquet")
tickets.astype({"opened": str}).to_json("tickets.json", orient="records", indent=2)
tickets[:25].to_csv("first.csv", index=False)
tickets[25:][tickets.columns[::-1]].assign(note="late").to_parquet("rest.parquet", index=False)
options = {"strings_to_formulas": False}
tickets.astype({"id": str}).to_excel("tickets.xlsx", index=False, engine_kwargs={"options": options})

moment = datetime.datetime(1969, 12, 31, 23, 59, 59, 123456)
price = pa.decimal128(30, 18)
columns = {
    "text": pa.array(["a", "b", ""]),
    "int8": pa.array([-128, None, 127], pa.int8()),
    "uint32": pa.array([2**32 - 1, None, 0], pa.uint32()),
    "int64": pa.array([-2**63, None, 2**63 - 1]),
    "uint64": pa.array([2**64 - 1, None, 0], pa.uint64()),
    "float32": pa.array([0.1, None, 3e38], pa.float32()),
    "float64": pa.array([0.1 + 0.2, None, float("inf")]),
    "decimal": pa.array([decimal.Decimal("-123456789012.000000000000000001"), None, decimal.Decimal("0.5")], price),
    "flag": pa.array([True, None, False]),
    "day": pa.array([datetime.date(1800, 2, 3), None, datetime.date(2024, 2, 29)]),
    "micros": pa.array([moment, None, datetime.datetime(2024, 5, 6, 7, 8, 9)]),
    "nanos": pa.array([1700000000123456789, None, -1], pa.timestamp("ns", "UTC")),
    "clock": pa.array([datetime.time(1, 2, 3), None, datetime.time(23, 59, 59, 999000)], pa.time32("ms")),
    "bytes": pa.array([b"\xff\0", None, b"base64:plain"]),
    "nothing": pa.nulls(3),
    "tags": pa.array([["x", None], None, []]),
    "grid": pa.array([[[2**62], [], None], None, [[1, 2]]]),
    "lines": pa.array(
        [[{"price": decimal.Decimal("1.1"), "at": moment}, None], None, [{"price": None, "at": None}]],
        pa.list_(pa.struct([("price", price), ("at", pa.timestamp("us"))])),
    ),
    "owner": pa.array([{"name": "Zoë", "ids": [1]}, None, {"name": None, "ids": None}]),
    "counts": pa.array([[(1, 1), (2, None)], None, []], pa.map_(pa.int32(), pa.int64())),
}
pq.write_table(pa.table(columns), "types.parquet")
pd.DataFrame({
    "text": ["a", "b"],
    "id": pd.array([2**63 - 1, None], "Int64"),
    "at": pd.to_datetime(["2024-03-31 03:00", None]).tz_localize("Europe/Prague"),
}, index=pd.Index(["x", "y"], name="key")).to_parquet("pandas.parquet")

book = openpyxl.Workbook()
book.active.append(["text", "share", "at", "clock", "flag", "mixed"])
book.active.append(["a", 0.125, datetime.datetime(2024, 5, 6, 7, 8, 9), datetime.time(13, 30), True, 5])
book.active.append(["b", None, datetime.datetime(1999, 1, 1), None, False, "five"])
book.active["B2"].number_format = "0.0%"
book.active["C3"].number_format = "dd/mm/yyyy"
book.save("types.xlsx")
`);

const PROMPT = ["--prompt", "{{id}} {{zip}} {{opened}} {{stars}} {{price}}: {{text}}", "--temperature", 0];
const SHORT = ["--prompt", "Say {{text}}", "--max-tokens", 2];
const SCHEMA = {
  type: "object",
  properties: {
    team: { enum: ["billing", "=SUM(A1)"] },
    urgent: { type: "boolean" },
    stars: { type: "integer", minimum: 1, maximum: 5 },
    share: { type: "number", enum: [1, 0.5] },
    due: { type: "string", format: "date", pattern: "^20[0-9]{2}-0[1-9]-1[0-9]$" },
    tags: { type: "array", items: { enum: ["a", "b"] }, maxItems: 2 },
    who: { $ref: "#/$defs/who" },
  },
  required: ["team", "urgent", "stars", "share", "due", "tags", "who"],
  $defs: { who: { type: "object", properties: { known: { type: "boolean" } }, required: ["known"] } },
};

async function succeeds(space, args, options) {
  const { code, output } = await space.run(args, options);
  expect(code, output).toBe(0);
  return output;
}

/** `where` is the flags that choose an engine or a server. */
async function expectSameAnswersInEveryForm(where) {
  const space = workspace();
  async function answers(inputs, options) {
    const args = [...inputs, "-o", "out.jsonl", "--restart", ...PROMPT, "--max-tokens", 6, ...where];
    expect(await succeeds(space, args, options)).toContain("Rows with an empty field in the prompt: 1.");
    return space
      .results("out.jsonl")
      .map(({ custom_id, response: { body } }) => [custom_id, body.usage.prompt_tokens, body.choices]);
  }
  const expected = await answers([made("tickets.csv")]);
  expect(expected).toHaveLength(60);
  expect(new Set(expected.map((row) => JSON.stringify(row[2]))).size).toBeGreaterThan(5);
  for (const name of ["tickets.xlsx", "tickets.parquet", "tickets.json", "tickets.csv.gz"])
    expect(await answers([made(name)]), name).toEqual(expected);
  const through = ["sh", "-c", `cat '${made("tickets.csv.gz")}' | "$@"`, "sh"];
  expect(await answers(["-"], { through })).toEqual(expected);
  expect(await answers([made("first.csv"), made("rest.parquet")])).toEqual(expected);
  expect(readdirSync(space.folder)).toEqual(["out.jsonl", "out.jsonl.progress"]);
}

test("60 records give the same answers as CSV, xlsx, Parquet, a JSON array, gzip, a pipe and two files", () =>
  expectSameAnswersInEveryForm([]));

/** The flags that name it. */
async function startServer() {
  const fleet = await startFleet({ workerFlags: SMALL_ENGINE });
  onTestFinished(fleet.stop);
  return ["--server", fleet.url];
}

test("so they do on a server", async () => expectSameAnswersInEveryForm(await startServer()));

test("a server gives the same typed columns, and a preview", async () => {
  const server = await startServer();
  const space = workspace();
  space.write("schema.json", JSON.stringify(SCHEMA));
  const args = [made("tickets.parquet"), ...PROMPT, "--schema", "schema.json", "--confidence"];
  await succeeds(space, [...args, "--limit", 8, "-o", "here.parquet"]);
  await succeeds(space, [...args, "--limit", 8, "-o", "there.parquet", ...server]);
  await python(
    `
here, there = map(pq.read_table, ["here.parquet", "there.parquet"])
assert here.schema == there.schema and there["urgent_confidence"].type == pa.float64()
pd.testing.assert_frame_equal(here.to_pandas(), there.to_pandas(), atol=0.01)`,
    space.folder,
  );
  const preview = await succeeds(space, [...args, "--limit", 2, ...server]);
  expect(preview.match(/^(prompt|team_confidence): /gm)).toHaveLength(4);
});

test("each field of the answer is a typed column, after the input's own, in every output", async () => {
  const space = workspace();
  space.write("schema.json", JSON.stringify(SCHEMA));
  const runs = {
    "a.parquet": ["tickets.csv"],
    "b.xlsx": ["tickets.parquet"],
    "c.csv": ["tickets.xlsx"],
    "d.jsonl": ["tickets.json"],
    "e.parquet": ["first.csv", "rest.parquet"],
  };
  for (const [output, inputs] of Object.entries(runs)) {
    const flags = ["--schema", "schema.json", ...(/csv|jsonl/.test(output) ? ["--columns"] : [])];
    const said = await succeeds(space, [...inputs.map(made), "-o", output, ...PROMPT, ...flags]);
    expect(said).toMatch(/^urgent: (true|false) \d+ \(\d+%\)/m);
  }
  expect(space.read("d.jsonl")).toMatch(/^\{"id":9007199254740993,"zip":"00000",/);
  expect(space.read("d.jsonl")).toContain("a\\u2028b");
  expect(parse(space.read("c.csv"))[1].slice(0, 6).join()).toBe(
    "9007199254740993,00000,2024-01-01,0,0.25,'=1+1",
  );

  await python(
    `
source = pd.read_parquet(${JSON.stringify(made("tickets.parquet"))})
names = [*source.columns, "team", "urgent", "stars_2", "share", "due", "tags", "who", "error"]
table = pq.read_table("a.parquet")
assert table.column_names == names, table.column_names
assert [str(field.type) for field in table.schema] == [
    "string", "string", "date32[day]", "int64", "double", "string",
    "string", "bool", "int64", "double", "date32[day]", "list<element: string>", "string", "string",
], table.schema
a = pd.read_parquet("a.parquet")
pd.testing.assert_frame_equal(a[source.columns], source.astype({"id": str}).fillna(""))
assert a.error.isna().all() and a.stars_2.between(1, 5).all()

e = pd.read_parquet("e.parquet")
assert list(e.note) == [None] * 25 + ["late"] * 35
pd.testing.assert_frame_equal(e.drop(columns="note"), a)

sheet = openpyxl.load_workbook("b.xlsx").active
header, *rows = sheet.iter_rows()
assert [cell.value for cell in header] == names and sheet.auto_filter.ref == "A1:N61"
assert [cell.data_type for cell in rows[0][:-1]] == list("ssdnnssbnndss")
assert not any(cell.data_type == "f" for row in rows for cell in row)
b = pd.read_excel("b.xlsx", dtype={"id": str, "zip": str}, keep_default_na=False)
b["text"] = b.text.map(openpyxl.utils.escape.unescape)
c = pd.read_csv("c.csv", encoding="utf-8-sig")
d = pd.DataFrame(map(json.loads, open("d.jsonl").read().splitlines()))
for name in ["id", "zip", "stars", "price", "text", "team"]:
    assert list(b[name]) == list(a[name]), name
assert list(b.opened.dt.date) == list(a.opened) and list(d.id) == list(source.id)
for other in [b, c, d]:
    assert list(other.columns) == names
    for name in ["urgent", "stars_2", "share"]:
        assert list(other[name]) == list(a[name]), name
assert list(d.tags) == list(map(list, a.tags)) == list(map(json.loads, b.tags))
assert list(d.who) == list(map(json.loads, a.who))
`,
    space.folder,
  );
});

test("the input's columns come back as they were, from Parquet and from a workbook", async () => {
  const space = workspace();
  const names = ["types.parquet", "pandas.parquet", "types.xlsx"];
  for (const name of names) await succeeds(space, [made(name), "-o", name, ...SHORT]);
  await succeeds(space, [made("types.parquet"), "-o", "crossed.xlsx", ...SHORT]);
  await succeeds(space, [made("types.xlsx"), "-o", "crossed.parquet", ...SHORT]);
  await python(
    `
made = ${JSON.stringify(made(""))} + "/"
before, after = pq.read_table(made + "types.parquet"), pq.read_table("types.parquet")
assert after.column_names == [*before.column_names, "answer", "error"]
for name in before.column_names:
    assert after[name].equals(before[name]), (name, after[name], before[name])
# A filter skips row groups by their statistics.
for name in ["int8", "uint32", "uint64", "decimal", "day", "nanos"]:
    for row in [0, 2]:
        assert pq.read_table("types.parquet", filters=pa.compute.field(name) == before[name][row]).num_rows == 1, name
before = pd.read_parquet(made + "pandas.parquet")
pd.testing.assert_frame_equal(pd.read_parquet("pandas.parquet")[before.columns], before)

def cells(path):
    rows = openpyxl.load_workbook(path).active.iter_rows(max_col=6)
    return [(cell.value, cell.number_format) for row in rows for cell in row]
assert cells("types.xlsx") == cells(made + "types.xlsx"), cells("types.xlsx")

header, first, *_ = openpyxl.load_workbook("crossed.xlsx").active.values
row = dict(zip(header, first))
assert (row["int8"], row["float32"], row["flag"], row["clock"]) == (-128, 0.1, True, datetime.time(1, 2, 3))
# What a spreadsheet would round is text.
assert (row["int64"], row["decimal"]) == (str(-2**63), "-123456789012.000000000000000001")
assert (row["day"], row["nanos"]) == ("1800-02-03", "2023-11-14 22:13:20.123456789Z")
types = [str(field.type) for field in pq.read_schema("crossed.parquet")]
assert types[:6] == ["string", "double", "timestamp[us]", "time64[us]", "bool", "string"], types
`,
    space.folder,
  );
});

test("a CSV's dates and numbers in other spellings come back as typed, and the summary names them", async () => {
  const space = workspace();
  space.write(
    "in.csv",
    "text;day;price;stars;size\n5 stars;31/01/2024;7;1;12 kg\nb;1 Feb 2024;1.234,5;2;large\n",
  );
  const said = await succeeds(space, ["in.csv", "-o", "out.xlsx", ...SHORT]);
  expect(said).toContain('would lose their spelling: "day" ("31/01/2024"), "price" ("1.234,5").');
  await python(
    `
rows = list(openpyxl.load_workbook("out.xlsx").active.values)
assert [row[1:4] for row in rows[1:]] == [("31/01/2024", "7", 1), ("1 Feb 2024", "1.234,5", 2)], rows`,
    space.folder,
  );
});

test("an output that could not hold the rows, or would be misnamed, is refused before any model work", async () => {
  const space = workspace();
  space.write("in.csv", `text,body\na,${"x".repeat(40_000)}\n`);
  const run = (output) => space.run(["in.csv", "-o", output, ...SHORT, "--model", "absent.gguf"]);
  expect((await run("out.xlsx")).output).toMatch(/"body" has a text of 40,000 characters.*\.parquet/);
  expect((await run("out.xls")).output).toMatch(/no \.xls files/);
  expect(existsSync(space.path("out.xlsx.progress"))).toBe(false);
});
