// The part of opening a model that the engine does. It needs no code of the operations, which can be imported meanwhile.
import type { Link } from "../addon/link.js";
import { Session, type SessionOptions } from "../engine/session.js";
import type { Plan } from "../protocol/plan.js";
import { type EngineLog, WARNINGS_TO_STDERR } from "./engine-log.js";

export interface SessionOpening {
  log?: EngineLog;
  /** Kills the engine, if it has not yet given its plan. */
  signal?: AbortSignal;
}

export interface PlannedSession {
  session: Session;
  plan: Plan;
}

/** `depth` "plan" reads no weights. A failure closes the link. */
export async function openSession(
  link: Link,
  options: SessionOptions,
  depth: "plan" | "load",
  { log = WARNINGS_TO_STDERR, signal }: SessionOpening,
): Promise<PlannedSession> {
  const kill = () => link.kill();
  signal?.addEventListener("abort", kill);
  try {
    signal?.throwIfAborted();
    const session = await Session.open(link, options);
    for (const notice of session.notices) log.warn({}, notice);
    return { session, plan: await session[depth]() };
  } catch (error) {
    await link.close();
    throw signal?.aborted ? signal.reason : error;
  } finally {
    signal?.removeEventListener("abort", kill);
  }
}
