// Compares the store with the catalog. It indexes each record that the catalog lacks, as after Redis has lost data or on the
// first start after release 1 or 2. It changes no record, so a scan that is killed can simply be done again.
import type { Logger } from "pino";
import { messageOf } from "../protocol/errors.js";
import { asOutage } from "../queue/outage.js";
import { StoreError } from "../store/file-store.js";
import type { Batches } from "./batches.js";
import type { Catalog } from "./catalog.js";
import type { Files } from "./files.js";
import type { Folder } from "./record-store.js";

const FOLDERS_AT_ONCE = 32;

export interface ScanContext {
  catalog: Catalog;
  files: Files;
  batches: Batches;
  log: Logger;
}

/** It also removes orphans: the folders with no record that were last written before `orphansBefore`. */
export async function scanStore(
  { catalog, files, batches, log }: ScanContext,
  orphansBefore = 0,
): Promise<void> {
  // Batches go first, since an open one keeps the content of a deleted file.
  for (const records of [batches, files]) {
    const mend = async ({ id, revision, writtenAt }: Folder, indexed = -1) => {
      try {
        if (revision > indexed) await records.adopt(id, revision);
        else if (revision < 0 && writtenAt < orphansBefore) await records.removeIfUnused(id);
      } catch (error) {
        if (error instanceof StoreError || asOutage(error)) throw error;
        log.error(`The record of ${id} cannot be read: ${messageOf(error)}`);
      }
    };
    const mendAll = async (folders: Folder[]) => {
      const revisions = await catalog.revisions(folders.map(({ id }) => id));
      await Promise.all(folders.map((folder, at) => mend(folder, revisions[at])));
    };
    const waiting: Folder[] = [];
    for await (const folder of records.stored.folders())
      if (waiting.push(folder) === FOLDERS_AT_ONCE) await mendAll(waiting.splice(0));
    if (waiting.length > 0) await mendAll(waiting);
  }
}
