// The commands of docs/documents.md give what that page says, on trained weights.
import { expect, test } from "vitest";
import { python } from "../batch/pandas.js";
import { follow } from "./follow.js";
import { textOf } from "./pages.js";

const PAGE = "docs/documents.md";

/** Rounding differs between processors, and a small model's accents and capitals hang on it. */
const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
const withoutSpace = (text) => text.replace(/\s/g, "");

test(`${PAGE}: the workbook is as shown, and the passages lose no word`, { timeout: 900_000 }, async () => {
  const { folder } = await follow(PAGE);

  const readWorkbook = `
for file, page, shop, date, total, error in list(openpyxl.load_workbook("receipts.xlsx").active.values)[1:]:
    print(f"| {file} | {page:d} | {shop} | {date:%Y-%m-%d} | {total:g} | {error or ''}|")`;
  const shown = textOf(PAGE).match(/^\| docs\/examples\/receipts\/.*\n/gm);
  expect(plain(await python(readWorkbook, folder))).toBe(plain(shown.join("")));

  const readPassages =
    'print(json.dumps([[row["text"], len(row["embedding"])] for row in pq.read_table("passages.parquet").to_pylist()]))';
  const passages = JSON.parse(await python(readPassages, folder));
  expect(withoutSpace(passages.map(([text]) => text).join(""))).toBe(withoutSpace(textOf(PAGE)));
  expect(new Set(passages.map(([, width]) => width))).toEqual(new Set([384]));
});
