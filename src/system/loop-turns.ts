// Shares the event loop between the work that runs in place and everything else. Many requests can arrive in one turn
// of the loop, and their checks would add up to a long silence on every other connection.
import { setImmediate } from "node:timers/promises";

/** Once work in place has taken this long, the loop reads and writes its sockets before it does any more. */
export const TURN_MS = 5;

/** Oldest first. Each belongs to a request that is already counted in its process's plan. */
const deferred: (() => void)[] = [];
let spentMs = 0;
let awaitsNextTurn = false;

function runDeferred(): void {
  while (spentMs < TURN_MS && deferred.length > 0) {
    const start = performance.now();
    deferred.shift()?.();
    spentMs += performance.now() - start;
  }
  if (!awaitsNextTurn && spentMs > 0) void startNextTurn();
}

async function startNextTurn(): Promise<void> {
  awaitsNextTurn = true;
  // The first immediate can follow a socket's callback directly. The loop always polls before the second.
  await setImmediate();
  await setImmediate();
  awaitsNextTurn = false;
  spentMs = 0;
  runDeferred();
}

/** Runs `work` at once if this turn has time left, and otherwise in a later turn, in the order of the calls. */
export function inTurn<T>(work: () => T): Promise<Awaited<T>> {
  return new Promise((resolve, reject) => {
    deferred.push(() => {
      try {
        resolve(work() as Awaited<T>);
      } catch (error) {
        reject(error);
      }
    });
    runDeferred();
  });
}
