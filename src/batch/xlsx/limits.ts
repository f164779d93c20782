// What a sheet can hold. These are Excel's limits, and other spreadsheets have the same or more.

export const MAX_SHEET_ROWS = 1_048_576;
export const MAX_SHEET_COLUMNS = 16_384;
export const MAX_CELL_CHARACTERS = 32_767;
