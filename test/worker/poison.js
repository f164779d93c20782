// Loaded into a worker with --import. The text "poison" then kills the process, as running out of memory would, and a
// request for "slow" waits first, so that it is in the worker when that happens.
import { setTimeout as sleep } from "node:timers/promises";

if (process.argv[2] === "worker") {
  const { prototype } = (await import("../../dist/runner/supervisor/supervisor.js")).Supervisor;
  const { run, tokenize } = prototype;
  const dieOn = (text) => text === "poison" && process.kill(process.pid, "SIGKILL");
  prototype.run = async function (request, options) {
    await sleep(request.body.prompt === "slow" ? 1500 : 300);
    dieOn(request.body.prompt);
    return run.call(this, request, options);
  };
  prototype.tokenize = function (text, ...rest) {
    dieOn(text);
    return tokenize.call(this, text, ...rest);
  };
}
