// The parts of a written workbook, other than its one sheet: the fixed ones, and the styles.
import { escapeXml } from "./strings.js";

const SCHEMAS = "http://schemas.openxmlformats.org";
const RELATIONSHIPS = `${SCHEMAS}/officeDocument/2006/relationships`;
const CONTENT_TYPE = "application/vnd.openxmlformats";

export const DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n';
export const NAMESPACE = `xmlns="${SCHEMAS}/spreadsheetml/2006/main"`;
export const SHEET_PATH = "xl/worksheets/sheet1.xml";
export const STYLES_PATH = "xl/styles.xml";

function relationships(targets: Record<string, string>): string {
  const items = Object.entries(targets).map(
    ([kind, path], at) =>
      `<Relationship Id="rId${at + 1}" Type="${RELATIONSHIPS}/${kind}" Target="${path}"/>`,
  );
  return `<Relationships xmlns="${SCHEMAS}/package/2006/relationships">${items.join("")}</Relationships>`;
}

const override = (path: string, kind: string) =>
  `<Override PartName="/${path}" ContentType="${CONTENT_TYPE}-officedocument.spreadsheetml.${kind}+xml"/>`;

export const FIXED_PARTS = {
  "[Content_Types].xml": [
    `<Types xmlns="${SCHEMAS}/package/2006/content-types">`,
    `<Default Extension="rels" ContentType="${CONTENT_TYPE}-package.relationships+xml"/>`,
    '<Default Extension="xml" ContentType="application/xml"/>',
    override("xl/workbook.xml", "sheet.main"),
    override(SHEET_PATH, "worksheet"),
    override(STYLES_PATH, "styles"),
    "</Types>",
  ].join(""),
  "_rels/.rels": relationships({ officeDocument: "xl/workbook.xml" }),
  "xl/_rels/workbook.xml.rels": relationships({ worksheet: "worksheets/sheet1.xml", styles: "styles.xml" }),
  "xl/workbook.xml": [
    `<workbook ${NAMESPACE} xmlns:r="${RELATIONSHIPS}"><bookViews><workbookView/></bookViews>`,
    '<sheets><sheet name="Answers" sheetId="1" r:id="rId1"/></sheets></workbook>',
  ].join(""),
};

const FIRST_CUSTOM_FORMAT = 164;
/** Excel takes about 200. */
const MAX_FORMATS = 200;
const cellStyle = (attributes: string) => `<xf fillId="0" borderId="0" xfId="0" ${attributes}/>`;

export class Styles {
  static readonly HEADER = 1;
  /** Text that stays text even when its cell is edited, as if typed after an apostrophe. */
  static readonly QUOTED = 2;

  readonly #styles = [
    cellStyle('numFmtId="0" fontId="0"'),
    cellStyle('numFmtId="0" fontId="1" applyFont="1" quotePrefix="1"'),
    cellStyle('numFmtId="0" fontId="0" quotePrefix="1"'),
  ];
  readonly #customFormats: string[] = [];
  readonly #indexes = new Map<number | string, number>();

  /** The index of the style with this number format. Nothing, once there are too many. */
  withFormat(format: number | string): number | undefined {
    if (this.#indexes.has(format) || this.#indexes.size === MAX_FORMATS) return this.#indexes.get(format);
    const id = typeof format === "number" ? format : FIRST_CUSTOM_FORMAT + this.#customFormats.length;
    if (typeof format === "string")
      this.#customFormats.push(`<numFmt numFmtId="${id}" formatCode="${escapeXml(format)}"/>`);
    this.#indexes.set(format, this.#styles.length);
    return this.#styles.push(cellStyle(`numFmtId="${id}" fontId="0" applyNumberFormat="1"`)) - 1;
  }

  get xml(): string {
    const list = (name: string, items: string[]) =>
      items.length > 0 ? `<${name} count="${items.length}">${items.join("")}</${name}>` : "";
    const font = (weight: string) => `<font>${weight}<sz val="11"/><name val="Calibri"/></font>`;
    const fill = (pattern: string) => `<fill><patternFill patternType="${pattern}"/></fill>`;
    return [
      `${DECLARATION}<styleSheet ${NAMESPACE}>`,
      list("numFmts", this.#customFormats),
      list("fonts", [font(""), font("<b/>")]),
      list("fills", [fill("none"), fill("gray125")]),
      list("borders", ["<border><left/><right/><top/><bottom/><diagonal/></border>"]),
      list("cellStyleXfs", ['<xf numFmtId="0" fontId="0" fillId="0" borderId="0"/>']),
      list("cellXfs", this.#styles),
      list("cellStyles", ['<cellStyle name="Normal" xfId="0" builtinId="0"/>']),
      "</styleSheet>",
    ].join("");
  }
}
