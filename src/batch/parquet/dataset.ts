// A folder of Parquet files as one table, as Spark, pandas, Polars and DuckDB write it. A partition column is not in
// the files, but in their folders' names: reviews/lang=de/part-0.parquet.
import { readdir, stat } from "node:fs/promises";
import { dirname, join, sep } from "node:path";
import { unescape as percentDecode } from "node:querystring";
import type { Cell } from "../table/cell.js";
import type { ArrowField, ParquetType } from "../table/parquet-type.js";
import { ArrowType } from "./arrow.js";
import { ANNOTATIONS, flatType } from "./schema.js";

const PARTITION = /^([^=]+)=(.*)$/;
/** Hive's name for a partition of nulls, and DuckDB's. */
const NULL_PARTITIONS = ["__HIVE_DEFAULT_PARTITION__", "NULL"];
/** Such as _SUCCESS, _metadata and .part-0.crc. */
const isBookkeeping = (name: string) => /^[_.]/.test(name) && !PARTITION.test(name);

const CATEGORY: ArrowField = {
  nullable: 1,
  typeId: ArrowType.Utf8,
  type: {},
  dictionary: { indexType: { bitWidth: 32, isSigned: 1 } },
};

interface PartitionColumn {
  name: string;
  type: ParquetType;
  /** That of every row in the file. */
  cell: Cell;
}

async function isFolder(path: string): Promise<boolean> {
  return (await stat(path).catch(() => undefined))?.isDirectory() === true;
}

async function filesUnder(path: string): Promise<string[]> {
  if (!(await isFolder(path))) return [path];
  const names = await readdir(path);
  // A table format's folder also holds the files of deleted and replaced rows. Only its log tells them apart.
  if (names.includes("_delta_log") || names.includes(".hoodie"))
    throw new Error(`${path} is a Delta Lake or Hudi table. Export its rows as Parquet.`);
  const files: string[][] = [];
  for (const name of names) if (!isBookkeeping(name)) files.push(await filesUnder(join(path, name)));
  return files.flat().sort();
}

/** Puts each folder's files in its place, in the order of their paths, as pyarrow does. */
export async function expandFolders(inputs: string[]): Promise<string[]> {
  const files = await Promise.all(inputs.map((path) => (path === "-" ? [path] : filesUnder(path))));
  const empty = files.findIndex(({ length }) => length === 0);
  if (empty >= 0) throw new Error(`${inputs[empty]}: The folder has no files.`);
  return files.flat();
}

/** As pyarrow reads it: a 32-bit integer, or else a category. But "007" stays text. */
function partitionColumn(folder: string, asCategory: boolean): PartitionColumn {
  const [, encodedName = "", encoded = ""] = PARTITION.exec(folder) ?? [];
  const name = percentDecode(encodedName);
  const text = percentDecode(encoded);
  if (NULL_PARTITIONS.includes(encoded))
    return { name, cell: null, type: flatType({ type: "INT32", logical_type: { type: "NULL" } }) };
  if (String(Number(text) | 0) === text)
    return { name, cell: { type: "integer", text }, type: flatType({ type: "INT32" }) };
  const arrow = asCategory ? CATEGORY : undefined;
  return { name, cell: { type: "text", text }, type: { ...flatType(ANNOTATIONS.text), arrow } };
}

/** The columns in the names of the folders directly above a file, outermost first. Only Arrow has categories. */
export function partitionColumns(path: string, hasArrowSchema: boolean): PartitionColumn[] {
  const folders = dirname(path).split(sep);
  const partitions = folders.slice(folders.findLastIndex((name) => !PARTITION.test(name)) + 1);
  return partitions.map((folder) => partitionColumn(folder, hasArrowSchema));
}
