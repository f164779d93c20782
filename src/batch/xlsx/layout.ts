// A sheet's merged cells and links. They are stored after its last row, so they take a reading of their own.
import { promptTextOf, type TypedCell } from "../table/cell.js";
import { unreadable } from "../table/records.js";
import type { XmlHandler } from "./archive.js";
import { type Range, RangeSweep, rangeOf } from "./references.js";
import { relationshipsOf } from "./relationships.js";
import { checkRowSize, type SheetRow } from "./sheet.js";
import type { Sheet, Workbook } from "./workbook.js";

/** Memory holds each of them. Excel itself takes only 65,530 links on a sheet. */
const MAX_RANGES = 500_000;

/** `target` and `place` are indexes in the workbook's strings: of a URL or a file, and of a place inside that. */
type Link = Range & { target: number | undefined; place: number | undefined };

export interface Layout {
  merges: Range[];
  links: Link[];
}

const byTopRow = (one: Range, other: Range) => one.top - other.top;

function checkCount(ranges: number): void {
  if (ranges <= MAX_RANGES) return;
  const limit = MAX_RANGES.toLocaleString("en");
  throw unreadable(`The sheet has over ${limit} merged ranges and links. Split it, or save it as CSV.`);
}

/** Stores what the sheet links to, and returns where each target is, by the id that the sheet calls it. */
async function storeTargets({ archive, strings }: Workbook, { path }: Sheet): Promise<Map<string, number>> {
  const indexes = new Map<string, number>();
  for await (const relationships of relationshipsOf(archive, path)) {
    const links = relationships.filter(({ kind }) => kind === "hyperlink");
    for (const [at, { id }] of links.entries()) indexes.set(id, strings.length + at);
    checkCount(indexes.size);
    await strings.append(links.map(({ target }) => target));
  }
  return indexes;
}

export async function readLayout(workbook: Workbook, sheet: Sheet): Promise<Layout> {
  const { archive, strings } = workbook;
  const targets = await storeTargets(workbook, sheet);
  const { merges, links }: Layout = { merges: [], links: [] };
  const places: string[] = [];
  // The stream refuses a part that goes on for too long with nothing found, so each row and range is noted here.
  const passed: string[] = [];
  const handler: XmlHandler = {
    open(name, attribute) {
      const range = name === "mergeCell" || name === "hyperlink" ? rangeOf(attribute("ref")) : undefined;
      if (range || name === "row") passed.push(name);
      if (!range) return;
      if (name === "mergeCell") return void merges.push(range);
      const { top, bottom, left, right } = range;
      const location = attribute("location");
      const place = location ? strings.length + places.push(`#${location}`) - 1 : undefined;
      links.push({ top, bottom, left, right, target: targets.get(attribute("id") ?? ""), place });
    },
  };
  for await (const _ of archive.stream(sheet.path, handler, passed)) {
    checkCount(merges.length + links.length);
    if (places.length > 0) await strings.append(places.splice(0));
  }
  return { merges: merges.sort(byTopRow), links: links.sort(byTopRow) };
}

/** Applies a layout to the rows of one reading, which come in order. */
export class LayoutCursor {
  readonly #merges: RangeSweep<Range>;
  readonly #links: RangeSweep<Link>;
  /** The first cell of the latest merged range that starts in each column. */
  readonly #firstCells = new Map<number, TypedCell | null | undefined>();
  #cells: SheetRow["cells"] = new Map();

  constructor(
    private readonly workbook: Workbook,
    { merges, links }: Layout,
  ) {
    this.#merges = new RangeSweep(merges);
    this.#links = new RangeSweep(links);
  }

  /** Moves down to a row, and puts the links on its cells. */
  enter({ number, cells }: SheetRow): void {
    this.#cells = cells;
    this.#links.enter(number);
    let characters = 0;
    for (const [column, cell] of cells) {
      const link = this.#links.at(column);
      if (!cell || !link) continue;
      const parts = [link.target, link.place].filter((index) => index !== undefined);
      cell.link = parts.map((index) => this.workbook.strings.get(index)).join("");
      characters += cell.link.length;
      checkRowSize(number, characters);
    }
    for (const { top, left } of this.#merges.enter(number))
      this.#firstCells.set(left, top === number ? this.#ownCell(left) : null);
  }

  /** The merged range that covers this column of the row. */
  mergeAt(column: number): Range | undefined {
    return this.#merges.at(column);
  }

  /** Every cell of a merged range reads as its first. A value that the merge hides stays the cell's own value. */
  cellAt(column: number): TypedCell | null | undefined {
    const own = this.#ownCell(column);
    const merge = this.mergeAt(column);
    const first = merge ? this.#firstCells.get(merge.left) : own;
    return own && first && own !== first ? { ...own, shown: promptTextOf(first) } : (own ?? first);
  }

  #ownCell(column: number): TypedCell | null | undefined {
    return this.#cells.has(column) ? this.#cells.get(column) : null;
  }
}
