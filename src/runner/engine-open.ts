// Opens a session on a link, loaded or only planned, and gives it the means to read requests.

import type { Link } from "../addon/link.js";
import { Session } from "../engine/session.js";
import type { EngineSetup } from "../engine/setup.js";
import type { EngineLog } from "./engine-log.js";
import { Translator } from "./translator.js";

/** A failure closes the link. */
export async function openTranslator(
  link: Link,
  setup: EngineSetup,
  depth: "plan" | "load",
  { log, signal }: { log: EngineLog; signal?: AbortSignal },
): Promise<Translator> {
  const kill = () => link.kill();
  signal?.addEventListener("abort", kill);
  try {
    signal?.throwIfAborted();
    const session = await Session.open(link, setup.session);
    for (const notice of session.notices) log.warn({}, notice);
    return new Translator(session, setup, await session[depth]());
  } catch (error) {
    await link.close();
    throw signal?.aborted ? signal.reason : error;
  } finally {
    signal?.removeEventListener("abort", kill);
  }
}
