// Loaded into a worker with --import. The text "poison" then kills the process, as running out of memory would.
// No request starts until the worker holds POISON_TEST_ITEMS items, so none can end before the poison is beside it.
if (process.argv[2] === "worker") {
  const { Supervisor } = await import("../../dist/runner/supervisor/supervisor.js");
  const { TaskHandler } = await import("../../dist/worker/task.js");

  let missing = Number(process.env.POISON_TEST_ITEMS);
  let start;
  const holdsAll = new Promise((resolve) => {
    start = resolve;
  });
  const { handle } = TaskHandler.prototype;
  TaskHandler.prototype.handle = function (task) {
    if (--missing === 0) start();
    return handle.call(this, task);
  };

  const { run, tokenize } = Supervisor.prototype;
  const dieOn = (text) => text === "poison" && process.kill(process.pid, "SIGKILL");
  Supervisor.prototype.run = async function (request, options) {
    await holdsAll;
    dieOn(request.body.prompt);
    return run.call(this, request, options);
  };
  Supervisor.prototype.tokenize = function (text, ...rest) {
    dieOn(text);
    return tokenize.call(this, text, ...rest);
  };
}
