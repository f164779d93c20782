// Follows a job's status and streamed chunks. It reads a page only when the one before has been taken.
import { isFinal } from "../protocol/job.js";
import type { ChunkPage } from "../queue/job/jobs.js";
import { readPatiently } from "../queue/outage.js";
import type { ApiContext } from "./context.js";

export interface Update extends ChunkPage {
  /** The job started over, so the chunks read before these are void. */
  restarted: boolean;
  /** The job has ended, and these are its last chunks. */
  last: boolean;
}

/** Ends after the last update, or when `signal` aborts. An update may hold nothing new. */
export async function* follow(
  { jobs, notices }: ApiContext,
  owner: string,
  id: string,
  from: number,
  signal: AbortSignal,
): AsyncGenerator<Update> {
  using watch = notices.watch(id);
  for (let position = from; !signal.aborted; ) {
    const page = await readPatiently(() => jobs.readChunks(owner, id, position), signal);
    const last = isFinal(page.status) && !page.hasMore;
    yield { ...page, restarted: position > 0 && page.position > position, last };
    if (last) return;
    // A reader who has had no chunk stays at 0, as it has nothing that a restart could void.
    if (position > 0 || page.chunks.length > 0) position = page.position + page.chunks.length;
    if (!page.hasMore) await watch.changed(undefined, signal);
  }
}
