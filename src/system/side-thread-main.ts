// What a side thread runs: it loads each task's module, does the work and sends back what came of it.
import { parentPort } from "node:worker_threads";
import { PlateauError } from "../protocol/errors.js";
import type { Answer, Call } from "./side-thread.js";

async function answerTo({ module, name, input }: Call): Promise<Answer> {
  try {
    return { output: await (await import(module))[name](input, "full") };
  } catch (error) {
    if (!(error instanceof PlateauError)) return { error };
    return { refusal: [error.status, error.code, error.message, error.param] };
  }
}

parentPort?.on("message", async (call: Call) => call.answerTo.postMessage(await answerTo(call)));
