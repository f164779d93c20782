// Runs rows on a supervised engine of the command's own, so that an engine's crash costs no run.
import { setMaxListeners } from "node:events";
import { readRows } from "../../batch/first-pass.js";
import { trialRequest } from "../../batch/input/requests.js";
import { readLastRequest } from "../../batch/last-row.js";
import { finishedResult, isRejected, type ReadyRow } from "../../batch/row.js";
import { rowsInFlight, runRow } from "../../batch/run-row.js";
import { prepareEngine } from "../../engine/setup.js";
import type { EngineOptions } from "../../plan/options.js";
import { openWithoutWeights } from "../../runner/loaded-model.js";
import { PrefixScope } from "../../runner/prefix-scope.js";
import type { Runner } from "../../runner/runner.js";
import { Supervisor } from "../../runner/supervisor/supervisor.js";
import { progressReporter } from "../../system/progress.js";
import { type Backend, readingOf, type Work } from "./backend.js";
import { THE_MODEL } from "./identity.js";
import { modelRenamer } from "./model-name.js";

const SHOW_EVERY_MS = 250;
const SYNC_EVERY_MS = 1000;

async function runRows(runner: Runner, work: Work): Promise<void> {
  const { rows, shared, progress, save, meter, signal: interrupted } = work;
  const useLoadedModel = modelRenamer(runner.model, meter);
  // Once one row cannot be saved, there is no use in finishing the others.
  const broken = new AbortController();
  const signal = AbortSignal.any([interrupted, broken.signal]);
  setMaxListeners(0, signal);
  using prefixScope = new PrefixScope();
  prefixScope.lastRequest = await readLastRequest(rows, shared);
  if (prefixScope.lastRequest) useLoadedModel(prefixScope.lastRequest);
  let syncAt = performance.now() + SYNC_EVERY_MS;

  async function runAndSave(row: ReadyRow): Promise<void> {
    useLoadedModel(row.request);
    const outcome = await runRow(runner, row, signal, { prefixScope });
    if (!outcome) return;
    save(row, finishedResult(row, outcome));
    if (performance.now() < syncAt) return;
    syncAt = performance.now() + SYNC_EVERY_MS;
    await progress.sync();
  }

  // A row counts as in flight until it is saved, so a kill costs no more rows than that.
  const inFlight = new Set<Promise<void>>();
  try {
    for await (const row of readRows(rows, shared)) {
      if (signal.aborted) break;
      if (isRejected(row) || progress.stateOf(row.index) !== "pending") continue;
      const run: Promise<void> = runAndSave(row)
        .catch((error) => broken.abort(error))
        .finally(() => inFlight.delete(run));
      inFlight.add(run);
      if (inFlight.size >= rowsInFlight(runner.model.slots)) await Promise.race(inFlight);
    }
  } finally {
    await Promise.all(inFlight);
  }
  broken.signal.throwIfAborted();
}

async function runWithMeter(runner: Supervisor, work: Work): Promise<void> {
  const show = () =>
    work.meter.show({
      ...readingOf(work),
      memoryBytes: runner.status().rssBytes + process.memoryUsage.rss(),
    });
  const timer = setInterval(show, SHOW_EVERY_MS);
  try {
    show();
    await runRows(runner, work);
  } finally {
    clearInterval(timer);
  }
}

export function localBackend(options: EngineOptions): Backend {
  return {
    // Not the context or the limits: to raise one and add --retry-failed is the cure for rows that were too long.
    async identity(signal) {
      const setup = await prepareEngine(options, { signal, onProgress: progressReporter() });
      const [model, ...adapters] = setup.files.map((file) => file.fingerprint);
      return {
        [THE_MODEL]: model,
        "--lora": adapters.length > 0 ? [setup.adapters, adapters] : null,
        "--chat-template": setup.chatTemplate,
        "--default-max-tokens": options.defaultMaxTokens,
      };
    },

    async checkQuestions(source) {
      const request = trialRequest(source.settings);
      if (!request) return;
      const prompts = await openWithoutWeights(options, { signal: source.signal });
      await prompts.promptTokens(request).finally(() => prompts.close());
    },

    async open({ meter, signal }) {
      const warn = (_fields: object, message: string) => meter.say(message);
      const runner = await Supervisor.open(options, { signal, log: { info() {}, warn, error: warn } });
      return { run: (work) => runWithMeter(runner, work), [Symbol.asyncDispose]: () => runner.close() };
    },
  };
}
