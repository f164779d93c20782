// A folder of Parquet files as one table, as Spark, pandas, Polars and DuckDB write it. A partition column is not in
// the files, but in their folders' names: reviews/lang=de/part-0.parquet.
import { readdir, stat } from "node:fs/promises";
import { dirname, join, sep } from "node:path";
import { unescape as percentDecode } from "node:querystring";

const PARTITION = /^([^=]+)=(.*)$/;
/** Hive's name for a partition of nulls, and DuckDB's. */
const NULL_PARTITIONS = ["__HIVE_DEFAULT_PARTITION__", "NULL"];
/** Such as _SUCCESS, _metadata and .part-0.crc. */
const isBookkeeping = (name: string) => /^[_.]/.test(name) && !PARTITION.test(name);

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
  for (const name of names.sort()) if (!isBookkeeping(name)) files.push(await filesUnder(join(path, name)));
  return files.flat();
}

/** Puts each folder's files in its place, in the order of their names. */
export async function expandFolders(inputs: string[]): Promise<string[]> {
  const files = await Promise.all(inputs.map((path) => (path === "-" ? [path] : filesUnder(path))));
  const empty = files.findIndex(({ length }) => length === 0);
  if (empty >= 0) throw new Error(`${inputs[empty]}: The folder has no files.`);
  return files.flat();
}

/** The columns and values in the names of the folders directly above a file, outermost first. */
export function partitionsOf(path: string): Map<string, string | null> {
  const folders = dirname(path).split(sep);
  const partitions = folders.slice(folders.findLastIndex((name) => !PARTITION.test(name)) + 1);
  return new Map(
    partitions.map((name) => {
      const [, column = "", value = ""] = PARTITION.exec(name) ?? [];
      return [percentDecode(column), NULL_PARTITIONS.includes(value) ? null : percentDecode(value)];
    }),
  );
}
