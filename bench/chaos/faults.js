// The ways that parts of the fleet are broken. Each fault mends what it broke before it resolves.
import { spawnSync } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";

export const LOCK_MS = 2000;

/** Found as the worker's child, and not through the API, which may be down. */
function signalEngine(worker, signal) {
  const children = spawnSync("pgrep", ["-P", String(worker.pid)], { encoding: "utf8" });
  if (children.error) throw children.error;
  const pid = Number.parseInt(children.stdout, 10);
  try {
    if (pid > 0) process.kill(pid, signal);
  } catch (error) {
    if (error.code !== "ESRCH") throw error;
  }
}

/** Long enough for locks to lapse and for the other worker to take over. */
const pastTheLock = (dice) => sleep(dice.int(1.6 * LOCK_MS, 2.2 * LOCK_MS));

async function kill(part, dice, signal = "SIGKILL") {
  await part.kill(signal);
  await sleep(dice.int(0, 1000));
  await part.restart();
}

async function pause(part, dice) {
  part.pause();
  await pastTheLock(dice);
  part.resume();
}

async function misbehave(receiver, dice, answer) {
  const usual = receiver.answer;
  receiver.answer = answer;
  await sleep(dice.int(1000, 3000));
  receiver.answer = usual;
}

/** By the part that they strike. Faults of different parts may overlap. */
export const FAULTS = {
  worker: {
    "kill an engine": ({ worker }) => signalEngine(worker, "SIGKILL"),
    "pause an engine": async ({ worker }, dice) => {
      signalEngine(worker, "SIGSTOP");
      await pastTheLock(dice);
      signalEngine(worker, "SIGCONT");
    },
    "kill a worker": ({ worker }, dice) => kill(worker, dice),
    "pause a worker": ({ worker }, dice) => pause(worker, dice),
    "drain a worker": ({ worker }, dice) => kill(worker, dice, "SIGTERM"),
  },
  api: {
    "kill the API": ({ api }, dice) => kill(api, dice),
    "pause the API": ({ api }, dice) => pause(api, dice),
  },
  redis: {
    "kill Redis": ({ redis }, dice) => kill(redis, dice),
    "pause Redis": ({ redis }, dice) => pause(redis, dice),
  },
  receiver: {
    "fail the receiver": ({ receiver }, dice) => misbehave(receiver, dice, () => 500),
    "hang the receiver": ({ receiver }, dice) => misbehave(receiver, dice, () => {}),
  },
};

/** Rounds of faults that strike together. Each pass deals every fault once, at most one for each part in a round. */
export function planRounds(dice, passes) {
  const shuffled = (items) => dice.some(items, items.length, items.length);
  const roundsInPass = Object.keys(FAULTS.worker).length + 1;
  return Array.from({ length: passes }).flatMap(() => {
    const rounds = Array.from({ length: roundsInPass }, () => []);
    for (const faults of Object.values(FAULTS)) {
      const places = shuffled(rounds);
      for (const [index, [name, strike]] of Object.entries(faults).entries()) {
        places[index].push({
          name,
          strike,
          worker: dice.int(0, 1),
          afterMs: dice.int(0, 500),
          seed: dice.int(0, 1e9),
        });
      }
    }
    return rounds;
  });
}
