// What a part of a workbook refers to: other parts, and the targets of its links.
import { posix } from "node:path";
import type { Archive, XmlHandler } from "./archive.js";

export interface Relationship {
  id: string;
  /** Such as "worksheet" or "hyperlink". */
  kind: string;
  target: string;
}

/** The part that lists those of the part at `path`. The archive's own are those of "". */
export function relationshipsPath(path: string): string {
  const { dir: folder, base } = posix.parse(path);
  return posix.join(folder, "_rels", `${base}.rels`);
}

function gatherer(found: Relationship[]): XmlHandler {
  return {
    open(name, attribute) {
      if (name !== "Relationship") return;
      const kind = posix.basename(attribute("Type") ?? "");
      found.push({ id: attribute("Id") ?? "", kind, target: attribute("Target") ?? "" });
    },
  };
}

/** A block of them at a time, as a sheet may have a link in every row. */
export async function* relationshipsOf(archive: Archive, path: string): AsyncGenerator<Relationship[]> {
  const list = relationshipsPath(path);
  const found: Relationship[] = [];
  if (archive.has(list)) yield* archive.stream(list, gatherer(found), found);
}

/** All at once, with each target as a path in the archive. */
export async function partsOf(archive: Archive, path: string): Promise<Relationship[]> {
  const list = relationshipsPath(path);
  const found: Relationship[] = [];
  if (archive.has(list)) await archive.parse(list, gatherer(found));
  const pathOf = (target: string) => posix.resolve("/", posix.dirname(path), target).slice(1);
  return found.map((part) => ({ ...part, target: pathOf(part.target) }));
}
