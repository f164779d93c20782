// Limits how many conversations are in memory at once, since each may be as large as a request. Those that must be read
// from the store wait apart, so a store that hangs delays no conversation that is wholly in Redis.
import { STORED_CONVERSATIONS_AT_ONCE } from "../../protocol/process-plan.js";
import { StoreError } from "../../store/file-store.js";
import { Gate } from "../../system/gate.js";
import { MissingFile, StoreReader } from "../store-relay.js";
import { Jobs, type JobsBroker } from "./jobs.js";

/** One owner's reads of the store. They go one at a time, which leaves the rest of `FROM_STORE` to other owners. */
interface Line {
  gate: Gate;
  lastFailure?: StoreError;
}

const FROM_REDIS = new Gate(1);
const FROM_STORE = new Gate(STORED_CONVERSATIONS_AT_ONCE);
const LINES = new Map<string, Line>();

class NeedsStore extends Error {}

class RefusingReader extends StoreReader {
  override read(): never {
    throw new NeedsStore();
  }
}

async function fromStore<Result>(owner: string, use: () => Promise<Result>): Promise<Result> {
  const line = LINES.get(owner) ?? { gate: new Gate(1) };
  LINES.set(owner, line);
  const failureOnArrival = line.lastFailure;
  using _ownersTurn = await line.gate.enter(1);
  // Those who waited behind a read that the store failed do not each wait as long again.
  if (line.lastFailure !== failureOnArrival) throw line.lastFailure;
  using _share = await FROM_STORE.enter(1);
  try {
    return await use();
  } catch (error) {
    if (error instanceof StoreError && !(error instanceof MissingFile)) line.lastFailure = error;
    throw error;
  }
}

/** Calls `use` once there is room for a conversation. If it comes to a record in the store, it is called again from its start. */
export async function withRoomForConversation<Result>(
  broker: JobsBroker,
  owner: string,
  use: (jobs: Jobs) => Promise<Result>,
): Promise<Result> {
  try {
    using _share = await FROM_REDIS.enter(1);
    return await use(new Jobs({ ...broker, storeReader: new RefusingReader(broker.redis, broker.notices) }));
  } catch (error) {
    if (!(error instanceof NeedsStore)) throw error;
  }
  return fromStore(owner, () => use(broker.jobs));
}
