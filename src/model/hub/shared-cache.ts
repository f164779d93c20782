// Reads Hugging Face's own cache, so that weights which another tool has downloaded are not downloaded again.
// For each repository it has blobs/CHECKSUM, snapshots/COMMIT/PATH as links to those, and refs/REVISION with a commit.
import { existsSync, lstatSync, readdirSync, readFileSync, readlinkSync, statSync } from "node:fs";
import { link, realpath, rm, symlink } from "node:fs/promises";
import { basename, join } from "node:path";
import type { HubFile } from "./client.js";
import type { HubName } from "./name.js";

const repositoryFolder = (cache: string, { repository }: HubName) =>
  join(cache, `models--${repository.replace("/", "--")}`);

/** Where the cache has a file of this checksum and size. */
export function sharedBlob(
  cache: string,
  name: HubName,
  { checksum, sizeBytes }: HubFile,
): string | undefined {
  if (!/^[0-9a-f]+$/.test(checksum)) return undefined;
  const path = join(repositoryFolder(cache, name), "blobs", checksum);
  return statSync(path, { throwIfNoEntry: false })?.size === sizeBytes ? path : undefined;
}

/** The files that the cache has of a revision, for when the hub cannot be asked. */
export function sharedFiles(cache: string, name: HubName): HubFile[] {
  const folder = repositoryFolder(cache, name);
  const ref = join(folder, "refs", name.revision);
  const commit = existsSync(ref) ? readFileSync(ref, "utf8").trim() : name.revision;
  const snapshot = join(folder, "snapshots", commit);
  if (!existsSync(snapshot)) return [];
  return readdirSync(snapshot, { recursive: true, encoding: "utf8" })
    .sort()
    .flatMap((path) => {
      const localPath = join(snapshot, path);
      const stats = statSync(localPath, { throwIfNoEntry: false });
      if (!stats?.isFile()) return [];
      // A cache that was copied with its links followed no longer has the checksums.
      const checksum = lstatSync(localPath).isSymbolicLink() ? basename(readlinkSync(localPath)) : commit;
      return [{ path, sizeBytes: stats.size, checksum, localPath }];
    });
}

/** A hard link outlives a clean-up of the other cache, but cannot cross file systems. */
export async function linkFile(source: string, path: string): Promise<void> {
  const target = await realpath(source);
  await rm(path, { force: true });
  await link(target, path).catch(() => symlink(target, path));
}
