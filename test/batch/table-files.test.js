// Parquet, workbooks and gzip as people save them give the rows of a clean file. Damaged ones name the cause.
import { readdirSync, readFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { expect, test } from "vitest";
import { openInput } from "../../dist/batch/input/input.js";
import { openInputFile } from "../../dist/batch/input/input-file.js";
import { replaceFile } from "../../dist/batch/line-file.js";
import { parquetBlocks } from "../../dist/batch/parquet/write.js";
import { cellOfJson } from "../../dist/batch/table/cell.js";
import { Column } from "../../dist/batch/table/column.js";
import { formatTime, parseTime } from "../../dist/batch/table/dates.js";
import { xlsxBlocks } from "../../dist/batch/xlsx/write.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { workspace } from "./command.js";
import { filesMadeBy } from "./tables.js";

const made = await filesMadeBy(String.raw`
import re, zipfile
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont

header = ["zip", "opened", "price", "review text"]
rows = [["00501", datetime.date(2024, 3, 9), 1234.5, "Crème 🙂 & <b>"], ["10001", datetime.date(1999, 12, 31), 7, "=two\nlines"]]

def workbook(name, lines=[header, *rows], change=lambda book: None, **options):
    book = openpyxl.Workbook(**options)
    for line in lines: book.active.append(line)
    for line in book.active.iter_rows():
        for cell in line:
            if str(cell.value).startswith("=two"): cell.data_type = "s"
    change(book)
    book.save(name + ".xlsx")

def formats(column, code, convert=lambda value: value):
    def change(book):
        for cell in book.active[column][1:]: cell.value, cell.number_format = convert(cell.value), code
    return change

def other_sheets(book):
    book.create_sheet("Read me", 0).append(["These are reviews"])
    old = book.create_sheet("Old", 0)
    old.sheet_state = "hidden"
    for line in [header, ["1", "2", "3", "4"]]: old.append(line)

def rich(book): book.active["D2"] = CellRichText("Crème ", TextBlock(InlineFont(b=True), "🙂 & <b>"))
def far_cell(book): book.active["XFD1048576"].number_format = "0.0"
def mac_dates(book): book.epoch = openpyxl.utils.datetime.CALENDAR_MAC_1904

workbook("clean")
workbook("title", [["Reviews"], ["Exported", datetime.date(2024, 1, 1)], [], header, *rows])
workbook("margins", [[], *([None, None, *line] for line in [header, *rows])])
workbook("empty rows", [header, [], rows[0], [" ", None], header, rows[1], []], far_cell)
workbook("other headings", [["ZIP", "Opened ", "Price", "Review_Text"], *rows])
workbook("other sheets", change=other_sheets)
workbook("day first", change=formats("B", "dd/mm/yyyy"))
workbook("built-in date", change=formats("B", "mm-dd-yy"))
workbook("long date", change=formats("B", '[$-F800]dddd\\,\\ mmmm\\ dd\\,\\ yyyy'))
workbook("midnight", change=formats("B", "yyyy-mm-dd hh:mm:ss"))
workbook("1904", change=mac_dates)
workbook("iso dates", iso_dates=True)
workbook("red losses", change=formats("C", 'General;[Red]-General'))
workbook("padded zip", change=formats("A", "00000", int))
workbook("rich text", change=rich)
workbook("formula", [header, rows[0], [*rows[1][:3], "=A1"]])
frame = pd.DataFrame(rows, columns=header)
frame.to_excel("shared strings.xlsx", engine_kwargs={"options": {"strings_to_formulas": False}})

def rewritten(name, change):
    with zipfile.ZipFile("clean.xlsx") as old, zipfile.ZipFile(name + ".xlsx", "w", zipfile.ZIP_DEFLATED) as new:
        for part in old.namelist():
            xml = old.read(part).decode()
            new.writestr(part, change(xml) if "sheet1" in part else xml)

rewritten("prefixes", lambda xml: re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace("xmlns=", "xmlns:x="))
rewritten("no references", lambda xml: re.sub(r' r="\w+"', "", xml))
rewritten("character references", lambda xml: xml.encode("ascii", "xmlcharrefreplace").decode())
rewritten("long digits", lambda xml: xml.replace("1234.5", "1.2345000000000000E3"))
rewritten("cut xml", lambda xml: xml[:xml.index("</row>") + 20])
rewritten("padding", lambda xml: xml.replace("</sheetData>", " " * 2_000_000 + "</sheetData>"))
with zipfile.ZipFile("other.zip", "w") as archive: archive.writestr("reviews.csv", "text\na\n")
pd.DataFrame({"review text": ["x" * 30_000] * 100}).to_excel("repeated.xlsx")

table = pa.Table.from_pandas(frame)
for codec in ["none", "snappy", "gzip", "brotli", "zstd", "lz4"]: pq.write_table(table, codec + ".parquet", compression=codec)
pq.write_table(table, "version 2.parquet", data_page_version="2.0", use_dictionary=False, row_group_size=1)
pq.write_table(table, "checksums.parquet", write_page_checksum=True, compression="none")
stamped = frame.assign(opened=pd.to_datetime(frame.opened), zip=frame.zip.astype("category"))
stamped.to_parquet("timestamps.parquet")
stamped.to_parquet("spark.parquet", use_deprecated_int96_timestamps=True)
pq.write_table(pa.table({"review text": ["x" * 30_000] * 100}), "repeated.parquet")
pq.write_table(pa.table({"review text": pa.nulls(1_000_000, pa.string())}), "nulls.parquet")

paged = [{"n": None if n % 7 == 0 else n, "text": f"{n}", "list": [n] * (n % 4) if n % 5 else None} for n in range(3000)]
for version in ["1.0", "2.0"]:
    options = dict(data_page_size=200, write_batch_size=50, dictionary_pagesize_limit=500, row_group_size=2000)
    pq.write_table(pa.Table.from_pylist(paged), f"pages {version}.parquet", data_page_version=version, **options)
`);

const PROMPT = "{{zip}} {{opened}} {{price}} {{review text}}";
const PROMPTS = ["00501 2024-03-09 1234.5 Crème 🙂 & <b>", "10001 1999-12-31 7 =two\nlines"];

/** Each row's prompt, or its fault after its number. */
async function read(path, { prompt = PROMPT, space = workspace(), ...flags } = {}) {
  const options = { scratchFolder: space.folder, signal: new AbortController().signal, ...flags };
  const file = await openInputFile(path, options);
  try {
    const { entries, notices } = await openInput(file, { prompt, defaults: {} }, DEFAULT_LIMITS);
    const rows = [];
    for await (const { line, fault, text } of entries) rows.push(fault ? `${line}: ${fault.code}` : text);
    return { rows, notices };
  } finally {
    await file[Symbol.asyncDispose]();
  }
}

const WORKBOOKS = [
  ...[
    "clean",
    "title",
    "margins",
    "empty rows",
    "other headings",
    "other sheets",
    "shared strings",
    "rich text",
  ],
  ...["day first", "built-in date", "long date", "midnight", "1904", "iso dates", "red losses", "padded zip"],
  ...["prefixes", "no references", "character references", "long digits"],
];
const PARQUET_FILES = [
  ...["none", "snappy", "gzip", "brotli", "zstd", "lz4"],
  ...["version 2", "checksums", "timestamps", "spark"],
];

test.each([...WORKBOOKS.map((name) => `${name}.xlsx`), ...PARQUET_FILES.map((name) => `${name}.parquet`)])(
  "%s gives the rows of a clean file",
  async (name) => expect((await read(made(name))).rows).toEqual(PROMPTS),
);

test("a workbook's notices name the header, the sheet, and a formula with no value", async () => {
  expect((await read(made("title.xlsx"))).notices).toEqual([expect.stringContaining("The header is row 4")]);
  const sheets = made("other sheets.xlsx");
  expect((await read(sheets)).notices).toEqual([
    'Only the sheet "Sheet" is read. --sheet can name "Read me".',
  ]);
  expect((await read(sheets, { sheet: "old" })).rows).toEqual(["1 2 3 4"]);
  await expect(read(sheets, { sheet: "New" })).rejects.toThrow('The sheets are: "Old", "Read me", "Sheet"');
  await expect(read(sheets, { prompt: "{{zip}} {{body}}" })).rejects.toThrow(/\{\{body\}\}.*"zip", "opened"/);
  expect(await read(made("formula.xlsx"))).toEqual({
    rows: [PROMPTS[0], "3: missing_field"],
    notices: [expect.stringContaining("D3 have no saved value")],
  });
});

test.each(["1.0", "2.0"])(
  "rows are whole across Parquet's pages of version %s, and its row groups",
  async (version) => {
    const list = (n) => (n % 5 ? JSON.stringify(Array(n % 4).fill(n)) : "");
    const expected = Array.from({ length: 3000 }, (_, n) => `${n % 7 ? n : ""} ${n} ${list(n)}`);
    const { rows } = await read(made(`pages ${version}.parquet`), { prompt: "{{n}} {{text}} {{list}}" });
    expect(rows).toEqual(expected);
  },
);

const bytesOf = (name) => readFileSync(made(name));
const GZIP = gzipSync(`review text\n${"a\n".repeat(1000)}`);
const spoiled = (name, from = "lines", to = "limes") =>
  Buffer.from(bytesOf(name).toString("latin1").replaceAll(from, to), "latin1");

test.each([
  ["half of a workbook", bytesOf("clean.xlsx").subarray(0, 2000), /workbook is damaged or incomplete/],
  ["a sheet that is cut short", bytesOf("cut xml.xlsx"), /workbook is damaged or incomplete/],
  [
    "a workbook that lost its styles",
    spoiled("clean.xlsx", "styles.xml", "stiles.xml"),
    /no xl\/styles\.xml/,
  ],
  ["another zip archive", bytesOf("other.zip"), /not an \.xlsx workbook/],
  ["an old workbook", Buffer.from("d0cf11e0a1b11ae1", "hex"), /\.xls format, or one with a password/],
  ["half of a Parquet file", bytesOf("snappy.parquet").subarray(0, 900), /Parquet file is damaged/],
  ["a changed Parquet page", spoiled("checksums.parquet"), /checksum is wrong/],
  ["half of a gzip file", GZIP.subarray(0, -12), /gzip file is damaged.*unexpected end/],
  ["bzip2 at level 1", Buffer.from("BZh11AY&SY"), /compressed with bzip2/],
  ["Zstandard", Buffer.from("28b52ffd0000", "hex"), /compressed with Zstandard/],
])("%s is refused by its cause, before any model work", async (_, bytes, cause) => {
  const space = workspace();
  space.write("in", bytes);
  const args = ["in", "-o", "out.csv", "--prompt", "{{review text}}", "--model", "absent.gguf"];
  expect(await space.run(args)).toEqual({ code: 1, output: expect.stringMatching(cause) });
  expect(readdirSync(space.folder)).toEqual(["in"]);
});

test("a file that unpacks past the limit is refused, however it does that", async () => {
  const space = workspace();
  const flags = { prompt: "{{review text}}", maxUnpackedBytes: 2 ** 20 };
  const gzip = space.write("in", gzipSync(Buffer.alloc(2 ** 21, "a\n")));
  for (const path of [
    gzip,
    ...["padding.xlsx", "repeated.xlsx", "repeated.parquet", "nulls.parquet"].map(made),
  ])
    await expect(read(path, flags), path).rejects.toThrow(/more than 1\.0 MiB.*--max-unpacked-bytes/);
  await expect(read(made("padding.xlsx"))).rejects.toThrow(/One text .* over 1\.0 MiB/);
  const bomb = Buffer.concat(Array(300).fill(gzipSync(Buffer.alloc(2 ** 20))));
  await expect(read(space.write("in", bomb))).rejects.toThrow(/more than 256\.0 MiB/);
});

test.each(["shared strings.xlsx", "none.parquet", "zstd.parquet", "version 2.parquet"])(
  "%s with any byte changed gives rows or a refusal, and never a crash",
  async (name) => {
    const space = workspace();
    const original = bytesOf(name);
    const property = fc.asyncProperty(fc.nat(original.length - 1), fc.nat(255), async (at, byte) => {
      const path = space.write("in", Buffer.from(original).fill(byte, at, at + 1));
      const found = await read(path, { space }).catch((error) => error);
      if (!found.rows) expect(found.code, found.stack).toBe("unreadable_file");
      // A zip archive has a checksum for every part.
      else if (name.endsWith("xlsx")) expect(found.rows).toEqual(PROMPTS);
    });
    await fc.assert(property, { seed: 6, numRuns: 100, unbiased: true });
  },
);

test.each([xlsxBlocks, parquetBlocks])("any text comes back from %o", async (write) => {
  const space = workspace();
  const piece = fc.constantFrom(..."=<>&\"' \t\n\0\x1b\uffffé🙂", "_x000A_", "_x005F", "]]>", "&amp;");
  const texts = fc.array(
    fc.array(piece).map((pieces) => pieces.join("")),
    { minLength: 1 },
  );
  const property = fc.asyncProperty(texts, async (some) => {
    const columns = [new Column("n", undefined, "integer"), new Column("text")];
    await replaceFile(
      space.path("out"),
      write({ columns, rows: some.map((text, n) => [n, text].map(cellOfJson)) }),
    );
    expect((await read(space.path("out"), { prompt: "{{text}}", space })).rows).toEqual(some);
  });
  await fc.assert(property, { seed: 7, numRuns: 30 });
});

test("any moment comes back from its text", () => {
  const nanoseconds = fc.bigInt(-(10n ** 21n), 10n ** 21n);
  const property = fc.property(nanoseconds, (moment) => parseTime(formatTime("datetime", moment)) === moment);
  fc.assert(property, { seed: 8 });
});

test.each([
  ["integer", ["12", "", "-3"]],
  ["number", ["12", "0.5", "3.0"]],
  ["date", ["2024-02-29"]],
  ["text", ["12", "007"]],
  ["text", ["4.50"]],
  ["text", ["1.234"]],
  ["text", ["1,5"]],
  ["text", ["9007199254740993"]],
  ["text", ["2023-02-29"]],
  ["text", ["01/02/2024"]],
])("a CSV's column is %s for %j", (type, texts) => {
  const column = new Column("any");
  for (const text of texts) column.observe(text);
  expect(column.type).toBe(type);
});
