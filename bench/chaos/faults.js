// The ways that parts of the fleet are broken. Each fault mends what it broke before it resolves.
import { spawnSync } from "node:child_process";
import { rename } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { key } from "../../dist/queue/keys.js";
import { askForMove } from "../../test/support/archive.js";
import { until } from "../../test/support/processes.js";
import { unfinishedUploads } from "./orphans.js";

export const LOCK_MS = 2000;
/** The Sentinel's patience between the faults that are meant to cause a failover. */
export const NO_FAILOVER_MS = 120_000;

/** One for each model. They are found as the worker's children, and not through the API, which may be down. */
function signalEngines(worker, signal) {
  const children = spawnSync("pgrep", ["-P", String(worker.pid)], { encoding: "utf8" });
  if (children.error) throw children.error;
  for (const pid of children.stdout.match(/\d+/g) ?? []) {
    try {
      process.kill(Number(pid), signal);
    } catch (error) {
      if (error.code !== "ESRCH") throw error;
    }
  }
}

/** Long enough for locks to lapse and for the other worker to take over. */
const pastTheLock = (dice) => sleep(dice.int(1.6 * LOCK_MS, 2.2 * LOCK_MS));

/** A process that starts while Redis or the store is away may exit, and an orchestrator then starts it again. */
async function startAgain(part) {
  for (let tries = 1; ; tries++) {
    try {
      return await part.restart();
    } catch (error) {
      if (tries === 5 || !/plateau: .*(Redis|max retries|writeable|s3:)/.test(error.message)) throw error;
    }
  }
}

async function kill(part, dice, signal = "SIGKILL") {
  await part.kill(signal);
  await sleep(dice.int(0, 1000));
  await startAgain(part);
}

async function pause(part, dice) {
  part.pause();
  await pastTheLock(dice);
  part.resume();
}

/** The old primary comes back as the replica. */
async function failOver({ pair, sentinel }, takeAway, bringBack) {
  await sentinel.ready();
  await pair.holdWrites();
  await takeAway(pair.primary);
  await sentinel.setDownAfter(LOCK_MS);
  await sentinel.failedOver();
  await sentinel.setDownAfter(NO_FAILOVER_MS);
  await sleep(LOCK_MS);
  await bringBack(pair.replica);
  await pair.replicate();
  await pair.releaseWrites(pair.replica);
}

/** A third worker serves the same name with other weights, a short context and no adapter, and is then rolled back. */
async function rollOut({ fleet }, dice) {
  await pastTheLock(dice);
  await fleet.workers.pop().stop();
}
/** It joins before the round's jobs arrive, so that it gets its share of them. */
rollOut.prepare = ({ fleet, oddFlags }) => fleet.addWorker(oddFlags);

async function hideModel({ worker }, dice) {
  const complaints = () => worker.output().split("cannot be loaded again").length;
  const before = complaints();
  await rename(worker.model, `${worker.model}.hidden`);
  signalEngines(worker, "SIGKILL");
  await until(() => complaints() > before, "the worker to miss its model");
  await pastTheLock(dice);
  await rename(`${worker.model}.hidden`, worker.model);
}

async function misbehave(receiver, dice, answer) {
  const usual = receiver.answer;
  receiver.answer = answer;
  await sleep(dice.int(1000, 3000));
  receiver.answer = usual;
}

/** The store hangs first, so that a move is sure to be half done. What it has sent arrives after the kill. */
async function killWriters({ apis, s3, pair }, dice) {
  const { client } = pair.primary;
  s3.pause();
  await until(async () => {
    await askForMove(client);
    return client.exists(key("mover-lease"));
  }, "a move to begin");
  await Promise.all(apis.map((api) => api.kill()));
  s3.resume();
  await Promise.all(apis.map((api) => kill(api, dice)));
}
killWriters.prepare = async ({ application, s3 }) => {
  const before = (await unfinishedUploads(s3)).length;
  await application.beginUpload();
  await until(async () => (await unfinishedUploads(s3)).length > before, "an upload to reach the store");
};

/** It needs several parts to itself, so it has a round of its own. */
const LONE_FAULT = { "kill every API in the middle of a move and an upload": killWriters };

/** By the part that they strike. Faults of different parts may overlap. */
export const FAULTS = {
  worker: {
    "kill the engines of a worker": ({ worker }) => signalEngines(worker, "SIGKILL"),
    "pause the engines of a worker": async ({ worker }, dice) => {
      signalEngines(worker, "SIGSTOP");
      await pastTheLock(dice);
      signalEngines(worker, "SIGCONT");
    },
    "kill a worker": ({ worker }, dice) => kill(worker, dice),
    "pause a worker": ({ worker }, dice) => pause(worker, dice),
    "drain a worker": ({ worker }, dice) => kill(worker, dice, "SIGTERM"),
    "roll out an odd worker": rollOut,
    "hide a model file": hideModel,
  },
  api: {
    "kill an API": ({ apis }, dice) => kill(dice.pick(apis), dice),
    "pause an API": ({ apis }, dice) => pause(dice.pick(apis), dice),
    "kill every API": ({ apis }, dice) => Promise.all(apis.map((api) => kill(api, dice))),
  },
  store: {
    "kill the store": ({ s3 }, dice) => kill(s3, dice),
    "pause the store": ({ s3 }, dice) => pause(s3, dice),
  },
  redis: {
    "kill Redis": ({ pair }, dice) => kill(pair.primary, dice),
    "pause Redis": ({ pair }, dice) => pause(pair.primary, dice),
    "fail over from a dead primary": (parts) =>
      failOver(
        parts,
        (old) => old.kill(),
        (old) => old.restart(),
      ),
    "fail over from a silent primary": (parts) =>
      failOver(
        parts,
        (old) => old.pause(),
        (old) => old.resume(),
      ),
  },
  receiver: {
    "fail the receiver": ({ receiver }, dice) => misbehave(receiver, dice, () => 500),
    "hang the receiver": ({ receiver }, dice) => misbehave(receiver, dice, () => {}),
  },
};

/** Rounds of faults that strike together. Each pass deals every fault once, at most one for each part in a round. */
export function planRounds(dice, passes) {
  const shuffled = (items) => dice.some(items, items.length, items.length);
  const dealt = ([name, strike], afterMs) => ({
    name,
    strike,
    // A worker's fault strikes first, while that worker is known to be generating.
    ...(name in FAULTS.worker ? { needsBusyWorker: true, afterMs: 0 } : { afterMs }),
    worker: dice.int(0, 1),
    seed: dice.int(0, 1e9),
  });
  const roundsInPass = Object.keys(FAULTS.worker).length + 1;
  return Array.from({ length: passes }).flatMap(() => {
    const rounds = Array.from({ length: roundsInPass }, () => []);
    for (const faults of Object.values(FAULTS)) {
      const places = shuffled(rounds);
      for (const [index, fault] of Object.entries(faults).entries())
        places[index].push(dealt(fault, dice.int(0, 500)));
    }
    return [...rounds, Object.entries(LONE_FAULT).map((fault) => dealt(fault, 0))];
  });
}
