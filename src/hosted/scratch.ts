// Copies of the store's files on this replica's disk, for work that reads them out of order.
import { LineFile } from "../batch/line-file.js";
import { isSystemError } from "../batch/table/records.js";
import { PlateauError } from "../protocol/errors.js";
import { diskError } from "../store/disk-error.js";
import type { HostedContext } from "./context.js";

export type ScratchContext = Pick<HostedContext, "store" | "dataDir">;

const FILE_LOST = "batch_file_lost";

/** Someone has removed a file from the store that a batch needs. */
const fileLost = (key: string) => new PlateauError(410, FILE_LOST, `${key} is missing from the store.`);

export const isFileLost = (error: unknown): error is PlateauError =>
  error instanceof PlateauError && error.code === FILE_LOST;

/** Words a fault of a scratch file as one line. Any other error stays as it is. */
export const asScratchError = ({ dataDir }: ScratchContext, error: unknown) =>
  isSystemError(error) ? diskError(`The data folder ${dataDir}`, error) : error;

/** Copies the first of `keys` that the store has. The caller closes the copy. */
export async function copyToScratch(context: ScratchContext, keys: string[], signal?: AbortSignal) {
  const copy = await LineFile.temporary(context.dataDir);
  try {
    for (const key of keys) {
      const content = await context.store.read(key);
      if (!content) continue;
      for await (const block of content) {
        signal?.throwIfAborted();
        await copy.append(block);
      }
      return copy.file;
    }
    throw fileLost(String(keys.at(-1)));
  } catch (error) {
    await copy[Symbol.asyncDispose]();
    throw error;
  }
}
