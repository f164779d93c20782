// A cell means in the prompt what it means on the sheet, and the output keeps its value.
import fc from "fast-check";
import { expect, test } from "vitest";
import { openInput } from "../../dist/batch/input/input.js";
import { openInputFile } from "../../dist/batch/input/input-file.js";
import { JoinedColumns } from "../../dist/batch/input/joined-columns.js";
import { replaceFile } from "../../dist/batch/line-file.js";
import { xlsxBlocks } from "../../dist/batch/xlsx/write.js";
import { csvLines } from "../../dist/cli/batch/table-output.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { jsonl, workspace } from "./command.js";
import { python } from "./pandas.js";
import { filesMadeBy } from "./tables.js";

/** A value, its number format, what the prompt gets, and what a CSV output holds if that is not the value. */
const FORMATTED = [
  [0.125, "0.0%", "12.5%"],
  [0.07, "0%", "7%"],
  [426.6666666666667, '"€"#,##0.00', "€426.67"],
  [1234.5, "#,##0.00\\ [$€-407]", "1.234,50 €"],
  [-1234.5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$(1,234.50)"],
  [1234567, "#,##0", "1,234,567"],
  [-5, "0.00;[Red]0.00", "-5.00"],
  [2_500_000, '0.0,,"M"', "2.5M"],
  [1.5, "# ?/?", "1 1/2"],
  [42, '"INV-"0000', "INV-0042"],
  [5551234567, "[<=9999999]###-####;(###) ###-####", "(555) 123-4567"],
  [1, '"Yes";;"No"', "Yes"],
  [7, ";;;", "7"],
  [0.3000000000000001, "General", "0.3"],
  [1234567890123, "@", "1234567890123"],
  ["Smith", '"Dr "@', "Dr Smith"],
  [" as typed", "0_);(0);0;_(@_)", " as typed"],
  [2134, "00000;@", "02134", "02134"],
  [1.5, "[h]:mm", "36:00", "36:00"],
  [0.001, "m:ss.00", "1:26.40", "00:01:26.4"],
  [0.001, "mm:ss", "00:01:26.4", "00:01:26.4"],
  [45352, "mmmm yyyy", "March 2024", "2024-03-01"],
  [45360, "dddd", "Saturday", "2024-03-09"],
  [45360, "dd/mm/yy", "2024-03-09", "2024-03-09"],
  [45360.5, "hh:mm", "12:00", "2024-03-09 12:00:00"],
];

const ISO_DATES = [
  ["2024-03-09T14:05", "2024-03-09 14:05:00"],
  ["2024-03-09T14:05:06.250Z", "2024-03-09 14:05:06.25"],
  ["2024-03-09T12:59:59.999999999995", "2024-03-09 13:00:00"],
  ["2024-03-09T14:05:00+02:00", "2024-03-09T14:05:00+02:00"],
  ["2024-03-09", "2024-03-09"],
  ["T14:05", "14:05:00"],
  ["PT36H", "PT36H"],
];

const made = await filesMadeBy(`
import re, zipfile

def workbook(name, lines, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for line in lines: book.active.append(line)
    change(book.active)
    book.save(name + ".xlsx")

formatted = json.loads(r'''${JSON.stringify(FORMATTED)}''')
def formats(sheet):
    for cell, (_, code, *_) in zip(sheet["A"][1:], formatted): cell.number_format = code
workbook("formats", [["a"], *([value] for value, *_ in formatted)], formats)

merge = lambda *ranges: lambda sheet: [sheet.merge_cells(cells) for cells in ranges]
lines = [["a", "b", "c"], ["Cafe", 1, 2], [None, 3, 4], [None, "both"], [None, 5], ["tall", "tall"], [], ["end", 6]]
workbook("merged", lines, merge("A2:A4", "B4:C4", "A6:A7", "B6:B7"))
workbook("two headers", [["a", "Scores"], [None, "b", "c"], ["Cafe", 1, 2]], merge("A1:A2", "B1:C1"))

def hide(sheet): sheet.row_dimensions[4].hidden = True
workbook("gaps", [["a", "b"], [], [1, "x"], [2, "y"], [" "], [], ["a", "b"], [3, "z"], [" "]], hide)

def written(name, write, mode="auto"):
    with xlsxwriter.Workbook(name + ".xlsx") as book:
        book.set_calc_mode(mode)
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["a", "b", "c"])
        write(sheet)

def formulas(sheet):
    sheet.write_column("A2", [0, 2])
    sheet.write_array_formula("B2:B3", "{=A2:A3+1}")
    for row, value in [(2, 0), (3, 4)]: sheet.write_formula(f"C{row}", f"=2*A{row}", None, value)
written("formulas", formulas)
written("manual formulas", formulas, "manual")

def links(sheet):
    sheet.write_url("A2", "https://example.com/t?id=1&x=2#notes", string="Open")
    sheet.write_url("A3", "internal:Sheet1!C1", string="Here")
    sheet.write_formula("A4", '=HYPERLINK("https://example.com/3","Third")', None, "Third")
    sheet.write_url("B2", "mailto:ann@example.com", string="ann@example.com")
written("links", links)

def rewritten(name, source, part, change):
    with zipfile.ZipFile(source + ".xlsx") as old, zipfile.ZipFile(name + ".xlsx", "w", zipfile.ZIP_DEFLATED) as new:
        for path in old.namelist():
            xml = old.read(path).decode()
            new.writestr(path, change(xml) if path.endswith(part) else xml)

def with_cells(name, cells, after=""):
    rows = "".join(f"<row>{cell}</row>" for cell in ['<c t="s"><v>0</v></c>', *cells])
    rewritten(name, "formulas", "sheet1.xml", lambda xml: re.sub("<sheetData>.*</sheetData>", f"<sheetData>{rows}</sheetData>{after}", xml))

rewritten("calculated", "formulas", "workbook.xml", lambda xml: xml.replace(' fullCalcOnLoad="1"', ""))
with_cells("inline", ['<c t="inlineStr"><v>once</v><is><t>once</t></is></c>', '<c t="inlineStr"><v>value</v></c>'])
with_cells("iso", [f'<c t="d"><v>{stored}</v></c>' for stored, _ in ${JSON.stringify(ISO_DATES)}])
with_cells("many merges", [], "<mergeCells>" + '<mergeCell ref="A2:B2"/>' * 500_001 + "</mergeCells>")
rewritten("empty strings", "formulas", "sharedStrings.xml", lambda xml: xml.replace("</sst>", "<si/>" * 100_000 + "</sst>"))
with_cells("wide", ['<c t="s"><v>0</v></c>' * 600])
rewritten("wide and long", "wide", "sharedStrings.xml", lambda xml: xml.replace("<t>a<", "<t>" + "a" * 30_000 + "<"))
`);

/** Each row's prompt, or its fault after its number; and the table that an output would be written from. */
async function read(path, prompt, { space = workspace(), ...flags } = {}) {
  const options = { scratchFolder: space.folder, signal: new AbortController().signal, ...flags };
  const file = await openInputFile(path, options);
  try {
    const input = await openInput(file, { prompt, defaults: {} }, DEFAULT_LIMITS);
    const columns = new JoinedColumns();
    const place = columns.add(input);
    const [prompts, rows] = [[], []];
    for await (const { line, fault, text, cells } of input.entries) {
      prompts.push(fault ? `${line}: ${fault.code}` : text);
      rows.push(JSON.parse(JSON.stringify(place(cells))));
    }
    return { ...input, prompts, table: { columns: columns.all, rows } };
  } finally {
    await file[Symbol.asyncDispose]();
  }
}

const promptsOf = async (name, prompt = "{{a}}") => (await read(made(`${name}.xlsx`), prompt)).prompts;

test("the prompt gets what the sheet shows", async () => {
  expect(await promptsOf("formats")).toEqual(FORMATTED.map(([, , shown]) => shown));
});

test("the output keeps each value, and a workbook its format", async () => {
  const space = workspace();
  const { table } = await read(made("formats.xlsx"), "{{a}}");
  expect(table.rows.map(([{ text }]) => text)).toEqual(
    FORMATTED.map(([value, , , text]) => text ?? String(value)),
  );
  await replaceFile(space.path("out.xlsx"), xlsxBlocks(table));
  expect((await read(space.path("out.xlsx"), "{{a}}")).prompts).toEqual(await promptsOf("formats"));
  await python(
    `
before, after = (openpyxl.load_workbook(path).active["A"] for path in [${JSON.stringify(made("formats.xlsx"))}, "out.xlsx"])
for old, new in zip(before, after, strict=True):
    assert new.value == old.value, (old.value, new.value)
    assert new.number_format == old.number_format or old.value == " as typed", (old.number_format, new.number_format)`,
    space.folder,
  );
});

test("a merged value is in each of its cells, and makes no record of a blank row", async () => {
  const prompts = await promptsOf("merged", "{{a}}|{{b}}|{{c}}");
  expect(prompts).toEqual(["Cafe|1|2", "Cafe|3|4", "Cafe|both|both", "|5|", "tall|tall|", "end|6|"]);
});

test("a header of two rows names a column in either", async () => {
  expect(await promptsOf("two headers", "{{a}} {{c}}")).toEqual(["Cafe 2"]);
  expect(await promptsOf("two headers")).toEqual(["Cafe"]);
});

test.each(["formulas", "manual formulas"])("%s that were saved as 0 are named as unsaved", async (name) => {
  expect(await read(made(`${name}.xlsx`), "{{b}}")).toMatchObject({
    prompts: ["2: missing_field", "3: missing_field"],
    notices: [expect.stringContaining("B2 have no saved value")],
  });
});

test("a 0 that was typed or calculated is a value", async () => {
  expect(await promptsOf("formulas", "{{a}} {{c}}")).toEqual(["0 0", "2 4"]);
  expect(await read(made("calculated.xlsx"), "{{b}}")).toMatchObject({ prompts: ["0", "0"], notices: [] });
});

test("a link's target gets a column, and stays a link in a workbook", async () => {
  const space = workspace();
  const prompt = "{{a}} {{a_link}}";
  const expected = {
    columns: ["a", "b", "c", "a_link"],
    prompts: ["Open https://example.com/t?id=1&x=2#notes", "Here #Sheet1!C1", "Third https://example.com/3"],
  };
  const input = await read(made("links.xlsx"), prompt);
  expect(input).toMatchObject(expected);
  await replaceFile(space.path("out.xlsx"), xlsxBlocks(input.table));
  expect(await read(space.path("out.xlsx"), prompt)).toMatchObject(expected);
  const targets = await python(
    `
cells = [cell for row in openpyxl.load_workbook("out.xlsx").active for cell in row]
print(json.dumps({cell.coordinate: cell.hyperlink.target for cell in cells if cell.hyperlink}))`,
    space.folder,
  );
  expect(JSON.parse(targets)).toEqual({
    A2: "https://example.com/t?id=1&x=2#notes",
    B2: "mailto:ann@example.com",
    A4: "https://example.com/3",
  });
});

test("an inline string that also has a value is read once", async () => {
  expect(await promptsOf("inline")).toEqual(["once", "value"]);
});

test("a date that is stored as text is read whole", async () => {
  expect(await promptsOf("iso")).toEqual(ISO_DATES.map(([, text]) => text));
});

test("blank rows inside a sheet, its header again, and hidden rows are counted", async () => {
  const expected = { prompts: ["1", "2", "3"], counts: { blank: 3, headers: 1, hidden: 1 } };
  expect(await read(made("gaps.xlsx"), "{{a}}")).toMatchObject(expected);
});

test.each([
  ["CSV", 'a,b\n\n1,"x\n\ny"\n,\n2,z\n\n,\n'],
  ["a JSON array", JSON.stringify([{ a: 1 }, { a: null }, { a: "" }, { a: 2 }, {}])],
  ["JSONL", `\n${jsonl([{ a: 1 }])}\n\n${jsonl([{ a: 2 }])}\n`],
])("blank rows inside %s are counted, and those at its end are not", async (_, text) => {
  const expected = { prompts: ["1", "2"], counts: { blank: 2 } };
  expect(await read(workspace().write("in", text), "{{a}}")).toMatchObject(expected);
});

test("the summary and a dry run give those counts", async () => {
  const space = workspace();
  for (const flags of [["--dry-run"], ["-o", "out.csv", "--max-tokens", 1]]) {
    const { code, output } = await space.run([made("gaps.xlsx"), "--prompt", "{{a}}", ...flags]);
    expect(code, output).toBe(0);
    expect(output).toMatch(/^Blank rows.*: 3\.?\nRepeats of the header.*: 1\.?\nHidden rows.*: 1/m);
  }
});

test("any text in our CSV stays text in a spreadsheet, and reaches the next prompt as it was", async () => {
  const space = workspace();
  const piece = fc.constantFrom(..."'-=+@ \t\n1", "a bullet");
  const texts = fc.array(
    fc.array(piece, { maxLength: 4 }).map((pieces) => pieces.join("")),
    { minLength: 1 },
  );
  const columns = ["n", "-text", "error"].map((name) => ({ name }));
  const property = fc.asyncProperty(texts, async (some) => {
    const rows = some.map((text, n) => [String(n), text, null]);
    await replaceFile(space.path("out"), csvLines({ columns, rows }, ",", false));
    expect(space.read("out")).not.toMatch(/^\d+,"?\s*[=@]/m);
    expect((await read(space.path("out"), "{{-text}}", { space })).prompts).toEqual(some);
  });
  await fc.assert(property, { seed: 10, numRuns: 50, examples: [[["- a bullet", "'- quoted"]]] });
});

test("an apostrophe in a CSV that is not ours is the user's", async () => {
  const path = workspace().write("in", "id,text\n1,'+' does nothing\n");
  expect((await read(path, "{{text}}")).prompts).toEqual(["'+' does nothing"]);
});

test("our workbook's filter has the name that Excel looks for", async () => {
  const space = workspace();
  await replaceFile(space.path("out.xlsx"), xlsxBlocks((await read(made("merged.xlsx"), "{{a}}")).table));
  const xml = await python(
    'import zipfile; print(zipfile.ZipFile("out.xlsx").read("xl/workbook.xml"))',
    space.folder,
  );
  expect(xml).toContain('name="_xlnm._FilterDatabase" localSheetId="0" hidden="1">Answers!$A$1:$C$7<');
});

test.each([
  ["empty strings", { maxUnpackedBytes: 2 ** 20 }, /more than 1\.0 MiB.*--max-unpacked-bytes/],
  ["many merges", {}, /over 500,000 merged ranges and links/],
  ["wide and long", {}, /Row 2 unpacks to over 16\.0 MiB/],
])("a workbook that costs far more than its size is refused: %s", async (name, flags, cause) => {
  await expect(read(made(`${name}.xlsx`), "{{a}}", flags)).rejects.toThrow(cause);
});
