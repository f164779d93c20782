// A test's hold on engine processes: how many steps they take, when their watchdogs tick, and what they are sent.
import { readFileSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished, vi } from "vitest";
import { Channel } from "../../dist/addon/channel.js";
import { TICK_MS } from "../../dist/runner/supervisor/watchdog.js";
import { scratchFolder } from "../model/scratch.js";
import { until } from "../support/processes.js";

const NO_LIMIT = 2 ** 24;

/**
 * For engines that start with `env` and the library of `faultEnv`. Each takes `steps` steps after its load, and then
 * stands still. Until the test ends, intervals fire only through `tickWatchdogs`, so no engine seems hung for being slow.
 */
export function controlEngines({ steps } = {}) {
  const folder = scratchFolder();
  const [limit, log] = [join(folder, "step-limit"), join(folder, "hangs")];
  const allowSteps = (total = NO_LIMIT) => truncateSync(limit, total);
  for (const path of [limit, log]) writeFileSync(path, "");
  allowSteps(steps);
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => vi.useRealTimers());
  return {
    env: { FAULT_STEP_LIMIT_FILE: limit, FAULT_HANG_LOG: log },
    allowSteps,
    /** The engines that have met a planted hang, in order. */
    hungPids: () => readFileSync(log, "utf8").split("\n").slice(0, -1).map(Number),
  };
}

/** After each tick, it waits until each of these runners' engines has answered its watchdog, or has ended. */
export async function tickWatchdogs(runners, ticks = 1) {
  for (let tick = 0; tick < ticks; tick++) {
    const before = runners.map((runner) => runner.status().stats);
    vi.advanceTimersByTime(TICK_MS);
    await until(
      () => runners.every((runner, at) => runner.status().stats !== before[at]),
      "the engines' answers",
    );
  }
}

/** Records the jobs that this process sends to any engine, until the test ends. */
export function recordEngineJobs() {
  const [jobs, admitted] = [[], []];
  const { start } = Channel.prototype;
  const spy = vi.spyOn(Channel.prototype, "start").mockImplementation(function (op, fields, onEvent) {
    if (op !== "submit") return start.call(this, op, fields, onEvent);
    const job = { owner: fields.owner, engine: this };
    jobs.push(job);
    return start.call(this, op, fields, (frame) => {
      if (frame.event === "admitted") admitted.push(job);
      onEvent(frame);
    });
  });
  onTestFinished(() => spy.mockRestore());
  return {
    jobs,
    admitted,
    /** For each engine that has been sent any job: how many of the owner's it has not admitted. */
    waitingOf: (owner) =>
      [...new Set(jobs.map(({ engine }) => engine))].map(
        (engine) =>
          jobs.filter((job) => job.engine === engine && job.owner === owner && !admitted.includes(job))
            .length,
      ),
    /** Resolves once `count` jobs have been sent, and the engine has read all that was. It reads its calls in order. */
    async reached(runner, count = 0) {
      await until(() => jobs.length >= count, `${count} jobs to be sent`);
      await runner.tokenize("a", false);
    },
  };
}
