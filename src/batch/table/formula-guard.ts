// A spreadsheet runs a CSV's cell that looks like a formula. An apostrophe in front keeps it text.

/** A spreadsheet skips leading blanks, and some read the full-width signs as the plain ones. */
const FORMULA = /^(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])/;
const PLAIN_NUMBER = /^\s*[+-]?(\d+([.,]\d*)*|[.,]\d+)(e[+-]?\d+)?%?\s*$/i;

/** Text that already has apostrophes before a formula gets one more, so that `unguard` takes none of the user's. */
function needsGuard(text: string): boolean {
  const bare = text.replace(/^'+/, "");
  return FORMULA.test(bare) && !PLAIN_NUMBER.test(bare);
}

export const guard = (text: string) => (needsGuard(text) ? `'${text}` : text);

export const unguard = (cell: string) => (cell.startsWith("'") && needsGuard(cell) ? cell.slice(1) : cell);

/** Whether a CSV with this header is one of our outputs, which all have a column of errors after the answer's. */
export const isGuarded = (columns: string[]) => columns.slice(2).some((name) => /^error(_\d+)?$/.test(name));
