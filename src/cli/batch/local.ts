// Runs rows on a supervised engine of the command's own, so that an engine's crash costs no run.
import { runOnEngine } from "../../batch/engine-executor.js";
import { Supervisor } from "../../runner/supervisor/supervisor.js";
import { type Backend, readingOf, rowsLeft, type Work } from "./backend.js";
import { THE_MODEL } from "./identity.js";
import { checkModel, type LocalEngine } from "./local-engine.js";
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
    work.signal.throwIfAborted();
    if (rowsLeft(work) > 0) throw new Error("The engine stopped.");
  } finally {
    clearInterval(timer);
  }
}

export function localBackend(engine: LocalEngine): Backend {
  return {
    async prepare(source) {
      const setup = await engine.setup();
      if (source.settings.questions || source.pages) {
        await using prompts = await engine.openWithoutWeights();
        await checkModel(prompts, source);
      }
      const [model, ...adapters] = setup.files.map((file) => file.fingerprint);
      // The context and the limits are left out, so that raising one and adding --retry-failed cures rows that were too long.
      return {
        [THE_MODEL]: model,
        "--lora": adapters.length > 0 ? [setup.adapters, adapters] : null,
        "--chat-template": setup.chatTemplate,
        "--mmproj": setup.projectorFile?.fingerprint,
        "--max-image-tokens": setup.projectorFile && engine.options.maxImageTokens,
        "--default-max-tokens": engine.options.defaultMaxTokens,
      };
    },

    async openTokenizer() {
      const prompts = await engine.openWithoutWeights();
      return {
        count: async (text) => (await prompts.tokenize(text, false)).length,
        [Symbol.asyncDispose]: () => prompts.close(),
      };
    },

    async open({ meter, signal, pages }) {
      const warn = (_fields: object, message: string) => meter.say(message);
      const log = { info() {}, warn, error: warn };
      const runner = await Supervisor.start(await engine.setup(), { signal, log });
      return {
        run: (work) => runWithMeter(runner, { ...work, files: pages?.find }),
        [Symbol.asyncDispose]: () => runner.close(),
      };
    },
  };
}
