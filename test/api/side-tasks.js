// Work for the side thread's tests.
import { isMainThread } from "node:worker_threads";
import { badRequest } from "../../dist/protocol/errors.js";
import { TURN_MS } from "../../dist/system/loop-turns.js";
import { TooHeavy } from "../../dist/system/side-thread.js";

export function work(kind, effort) {
  if (kind !== "light" && effort === "light") throw new TooHeavy();
  if (kind === "refused") throw badRequest("no", "No.", "field");
  for (const kept = []; kind === "hungry"; ) kept.push(Array(1000).fill(0.5));
  while (kind === "endless");
  return isMainThread ? "in place" : "aside";
}

/** Takes a whole turn of the event loop, on a machine of any speed. */
export function fillTurn(log) {
  for (const end = performance.now() + TURN_MS; performance.now() <= end; );
  log.push("task");
}
