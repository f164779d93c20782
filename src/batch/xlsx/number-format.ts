// A cell's number format. It tells a date or a postcode from any other number, and it decides what the sheet shows.
import {
  format as applyFormat,
  getFormatDateInfo,
  getFormatFromId,
  getFormatInfo,
  isValidFormat,
} from "numfmt";
import type { TypedCell } from "../table/cell.js";
import { cellOfIsoDate, cellOfSerial, DAYS_TO_1904, END_SERIAL, serialOf } from "./serial-dates.js";

/** A workbook names a built-in format by its id alone (ECMA-376, 18.8.30). numfmt would guess at a higher id. */
const LAST_BUILT_IN_ID = 58;
/** Excel's own limit. */
const MAX_CODE_CHARACTERS = 255;
/** A spreadsheet shows no more, so 0.1 + 0.2 is 0.3 there. */
const SHOWN_DIGITS = 15;
const GENERAL = /^(general|@)$/i;
/** Such as 00000 for a postcode, or 000-00-0000. It may name a locale, and have a section for text. */
const ZERO_PADDED = /^(\[\$-\w+\])?0[-\\ ]*0[-0\\ ]*(;@)?$/;
const DURATION = /\[(h+|m+|s+)\]/i;

/** A built-in time is shown as the reader's locale has it, so here each is a whole time of day. */
function builtInCode(id: number): string {
  const code = id <= LAST_BUILT_IN_ID ? getFormatFromId(id) : "General";
  return getFormatInfo(code).type === "time" && !DURATION.test(code) ? "hh:mm:ss" : code;
}

function codeOf(format: number | string): string {
  const code = typeof format === "string" ? format : builtInCode(format);
  return code && code.length <= MAX_CODE_CHARACTERS && isValidFormat(code) ? code : "General";
}

/** A value that its format hides altogether, or shows as ###, is still read, as a hidden row is. */
function showing(cell: TypedCell, shown: string): TypedCell {
  if (shown !== cell.text && !/^#*$/.test(shown)) cell.shown = shown;
  return cell;
}

/** Makes cells of the values that a workbook stores under one format. */
export class NumberFormat {
  readonly #code: string;
  readonly #parts: ReturnType<typeof getFormatDateInfo>;
  readonly #isGeneral: boolean;
  readonly #isDuration: boolean;
  /** Minutes and seconds with no hours, such as m:ss.00 for a lap. `#parts` takes those minutes for a month. */
  readonly #isStopwatch: boolean;
  readonly #isZeroPadded: boolean;
  readonly #changesText: boolean;

  constructor(
    /** The id of a built-in format, or a code such as "0.0%". */
    private readonly format: number | string,
    private readonly is1904: boolean,
  ) {
    this.#code = codeOf(format);
    this.#parts = getFormatDateInfo(this.#code);
    this.#isGeneral = GENERAL.test(this.#code);
    this.#isDuration = DURATION.test(this.#code);
    this.#isStopwatch = this.#parts.month && getFormatInfo(this.#code).type === "time";
    this.#isZeroPadded = ZERO_PADDED.test(this.#code);
    this.#changesText = this.#code.includes("@") && this.#apply("text") !== "text";
  }

  ofText(text: string): TypedCell {
    const cell: TypedCell = { type: "text", text };
    return this.#changesText ? showing(this.#keptOn(cell), this.#apply(text)) : cell;
  }

  ofNumber(stored: string): TypedCell {
    const value = Number(stored);
    if (!Number.isFinite(value)) return { type: "text", text: stored };
    // The bare number would be of no use in a CSV: a postcode without its zeros, or hours as a fraction of a day.
    if (this.#isDuration || (this.#isZeroPadded && Number.isSafeInteger(value)))
      return this.#keptOn({ type: "text", text: this.#show(value), stored: value });
    const type = this.#isStopwatch ? "time" : this.#parts.type;
    if (type !== "none" && value >= 0 && value < END_SERIAL) {
      const serial = this.is1904 ? value + DAYS_TO_1904 : value;
      return this.#ofMoment(cellOfSerial(type === "time" && value < 1 ? value : serial, type), serial);
    }
    // The digits themselves, since some programs write more of them than a double holds.
    const digits = /^-?\d+$/.test(stored) ? String(BigInt(stored)) : undefined;
    const isInteger = digits !== undefined || Number.isSafeInteger(value);
    const cell = this.#keptOn({ type: isInteger ? "integer" : "number", text: digits ?? String(value) });
    if (type !== "none" || (isInteger && !Number.isSafeInteger(value))) return cell;
    if (!this.#isGeneral) return showing(cell, this.#show(value));
    return isInteger ? cell : showing(cell, String(Number(value.toPrecision(SHOWN_DIGITS))));
  }

  /** A strict workbook stores a date as ISO 8601 text. */
  ofIsoDate(stored: string): TypedCell {
    const cell = cellOfIsoDate(stored, this.#parts.type === "date");
    if (!cell) return { type: "text", text: stored };
    return this.#parts.type === "none" ? cell : this.#ofMoment(cell, serialOf(cell.type, cell.text));
  }

  /** A whole date stays in ISO 8601, which a model cannot misread as it could 01/02/24. A part of one is as shown. */
  #ofMoment(cell: TypedCell, serial: number | undefined): TypedCell {
    const isWhole = (cell.type === "time" && !this.#isStopwatch) || (this.#parts.year && this.#parts.day);
    return showing(this.#keptOn(cell), isWhole || serial === undefined ? "" : this.#show(serial));
  }

  #keptOn(cell: TypedCell): TypedCell {
    if (this.format !== 0) cell.format = this.format;
    return cell;
  }

  #apply(value: number | string): string {
    return applyFormat(this.#code, value, { throws: false, nbsp: false }).trim();
  }

  /** Without the padding that lines a column up. A format may show a loss by its colour alone, so that gets a sign. */
  #show(value: number): string {
    const shown = this.#apply(value);
    const lacksSign = value < 0 && /[1-9]/.test(shown) && shown === this.#apply(-value);
    return (lacksSign ? `-${shown}` : shown).replace(/ {2,}/g, " ");
  }
}
