// The parts of a written workbook, other than its one sheet: the fixed ones, its links and its styles.
import { relationshipsPath } from "./relationships.js";
import { escapeXml } from "./strings.js";

const SCHEMAS = "http://schemas.openxmlformats.org";
const RELATIONSHIPS = `${SCHEMAS}/officeDocument/2006/relationships`;
const CONTENT_TYPE = "application/vnd.openxmlformats";

export const DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n';
export const NAMESPACE = `xmlns="${SCHEMAS}/spreadsheetml/2006/main"`;
export const LINKS_NAMESPACE = `xmlns:r="${RELATIONSHIPS}"`;
export const WORKBOOK_PATH = "xl/workbook.xml";
export const SHEET_PATH = "xl/worksheets/sheet1.xml";
export const STYLES_PATH = "xl/styles.xml";

/** Their ids are rId1, rId2 and so on. */
function relationships(targets: [kind: string, target: string][]): string {
  const items = targets.map(([kind, target], at) => {
    const mode = kind === "hyperlink" ? ' TargetMode="External"' : "";
    return `<Relationship Id="rId${at + 1}" Type="${RELATIONSHIPS}/${kind}" Target="${escapeXml(target)}"${mode}/>`;
  });
  return `<Relationships xmlns="${SCHEMAS}/package/2006/relationships">${items.join("")}</Relationships>`;
}

const override = (path: string, kind: string) =>
  `<Override PartName="/${path}" ContentType="${CONTENT_TYPE}-officedocument.spreadsheetml.${kind}+xml"/>`;

export const FIXED_PARTS = {
  "[Content_Types].xml": [
    `<Types xmlns="${SCHEMAS}/package/2006/content-types">`,
    `<Default Extension="rels" ContentType="${CONTENT_TYPE}-package.relationships+xml"/>`,
    '<Default Extension="xml" ContentType="application/xml"/>',
    override(WORKBOOK_PATH, "sheet.main"),
    override(SHEET_PATH, "worksheet"),
    override(STYLES_PATH, "styles"),
    "</Types>",
  ].join(""),
  [relationshipsPath("")]: relationships([["officeDocument", WORKBOOK_PATH]]),
  [relationshipsPath(WORKBOOK_PATH)]: relationships([
    ["worksheet", "worksheets/sheet1.xml"],
    ["styles", "styles.xml"],
  ]),
};

/** `filter` is the range of the sheet's filter. Older versions of Excel hang on sorting unless it has this name too. */
export function workbookXml(filter: string): string {
  const range = filter.replace(/[A-Z]+|\d+/g, "$$$&");
  return [
    `<workbook ${NAMESPACE} ${LINKS_NAMESPACE}><bookViews><workbookView/></bookViews>`,
    '<sheets><sheet name="Answers" sheetId="1" r:id="rId1"/></sheets><definedNames>',
    `<definedName name="_xlnm._FilterDatabase" localSheetId="0" hidden="1">Answers!${range}</definedName>`,
    "</definedNames></workbook>",
  ].join("");
}

/** Excel's limits. It calls a workbook with more links, or longer ones, damaged. */
const MAX_LINKS = 65_530;
const MAX_LINK_CHARACTERS = 2079;
/** Memory holds the links until the sheet ends. */
const MAX_CHARACTERS_OF_ALL_LINKS = 16 * 2 ** 20;

/** The links of a sheet. One that is left out still has its target in a cell, as the reader gives it a column. */
export class Links {
  readonly #links: { reference: string; target: string }[] = [];
  #characters = 0;

  /** Returns whether the cell is a link now. Only a URL can be: a place in the input is not in the output. */
  add(reference: string, target: string): boolean {
    const isFull = this.#links.length === MAX_LINKS || this.#characters >= MAX_CHARACTERS_OF_ALL_LINKS;
    const isUrl = target.length <= MAX_LINK_CHARACTERS && URL.canParse(target) && !/\p{C}/u.test(target);
    if (isFull || !isUrl) return false;
    this.#links.push({ reference, target });
    this.#characters += target.length;
    return true;
  }

  /** For the end of the sheet. */
  get xml(): string {
    const items = this.#links.map(
      ({ reference }, at) => `<hyperlink ref="${reference}" r:id="rId${at + 1}"/>`,
    );
    return items.length > 0 ? `<hyperlinks>${items.join("")}</hyperlinks>` : "";
  }

  get relationshipsXml(): string {
    return relationships(this.#links.map(({ target }) => ["hyperlink", target]));
  }
}

const FIRST_CUSTOM_FORMAT = 164;
/** Excel takes about 200. */
const MAX_FORMATS = 200;
const cellStyle = (attributes: string) => `<xf fillId="0" borderId="0" xfId="0" ${attributes}/>`;

export class Styles {
  static readonly HEADER = 1;
  /** Text that stays text even when its cell is edited, as if typed after an apostrophe. */
  static readonly QUOTED = 2;
  static readonly LINK = 3;

  readonly #styles = [
    cellStyle('numFmtId="0" fontId="0"'),
    cellStyle('numFmtId="0" fontId="1" applyFont="1" quotePrefix="1"'),
    cellStyle('numFmtId="0" fontId="0" quotePrefix="1"'),
    cellStyle('numFmtId="0" fontId="2" applyFont="1"'),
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
    const font = (look: string, color = "") =>
      `<font>${look}<sz val="11"/>${color}<name val="Calibri"/></font>`;
    const fill = (pattern: string) => `<fill><patternFill patternType="${pattern}"/></fill>`;
    return [
      `<styleSheet ${NAMESPACE}>`,
      list("numFmts", this.#customFormats),
      list("fonts", [font(""), font("<b/>"), font("<u/>", '<color rgb="FF0563C1"/>')]),
      list("fills", [fill("none"), fill("gray125")]),
      list("borders", ["<border><left/><right/><top/><bottom/><diagonal/></border>"]),
      list("cellStyleXfs", ['<xf numFmtId="0" fontId="0" fillId="0" borderId="0"/>']),
      list("cellXfs", this.#styles),
      list("cellStyles", ['<cellStyle name="Normal" xfId="0" builtinId="0"/>']),
      "</styleSheet>",
    ].join("");
  }
}
