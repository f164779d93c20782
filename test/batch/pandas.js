// Python with pandas, pyarrow, Polars, DuckDB, openpyxl and XlsxWriter, as a check on our own readers and writers.
import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { pythonEnvironment } from "../support/python.js";

export const TABLE_PACKAGES = [
  "pandas==2.3.3",
  "pyarrow==21.0.0",
  "openpyxl==3.1.5",
  "xlsxwriter==3.2.9",
  "polars==2.2.0",
  "duckdb==2.0.1",
];
const IMPORTS = `
import datetime, decimal, json, openpyxl, xlsxwriter
import pandas as pd, pyarrow as pa, pyarrow.compute, pyarrow.parquet as pq
`;

/** Runs Python in a folder. It fails with the traceback, and returns what was printed. */
export async function python(code, cwd) {
  const program = join(await pythonEnvironment(TABLE_PACKAGES), "bin", "python");
  return (await promisify(execFile)(program, ["-c", IMPORTS + code], { cwd })).stdout;
}
