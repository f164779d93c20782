// Runs rows on a supervised engine of the command's own, so that an engine's crash costs no run.
import { runOnEngine } from "../../batch/engine-executor.js";
import { trialRequest } from "../../batch/input/requests.js";
import { Supervisor } from "../../runner/supervisor/supervisor.js";
import { type Backend, readingOf, type Work } from "./backend.js";
import { THE_MODEL } from "./identity.js";
import type { LocalEngine } from "./local-engine.js";
import { modelRenamer } from "./model-name.js";

const SHOW_EVERY_MS = 250;

async function runWithMeter(runner: Supervisor, work: Work): Promise<void> {
  const show = () =>
    work.meter.show({
      ...readingOf(work),
      memoryBytes: runner.status().rssBytes + process.memoryUsage.rss(),
    });
  const timer = setInterval(show, SHOW_EVERY_MS);
  try {
    show();
    await runOnEngine(work, runner, modelRenamer(runner.model, work.meter));
  } finally {
    clearInterval(timer);
  }
}

export function localBackend(engine: LocalEngine): Backend {
  return {
    // Not the context or the limits: to raise one and add --retry-failed is the cure for rows that were too long.
    async identity() {
      const setup = await engine.setup();
      const [model, ...adapters] = setup.files.map((file) => file.fingerprint);
      return {
        [THE_MODEL]: model,
        "--lora": adapters.length > 0 ? [setup.adapters, adapters] : null,
        "--chat-template": setup.chatTemplate,
        "--default-max-tokens": engine.options.defaultMaxTokens,
      };
    },

    async checkQuestions(source) {
      const request = trialRequest(source.settings);
      if (!request) return;
      const prompts = await engine.openWithoutWeights();
      await prompts.promptTokens(request).finally(() => prompts.close());
    },

    async open({ meter, signal }) {
      const warn = (_fields: object, message: string) => meter.say(message);
      const log = { info() {}, warn, error: warn };
      const runner = await Supervisor.start(await engine.setup(), { signal, log });
      return { run: (work) => runWithMeter(runner, work), [Symbol.asyncDispose]: () => runner.close() };
    },
  };
}
