// What a side thread runs: it loads each task's module, does the work and sends back what came of it.
import { parentPort } from "node:worker_threads";
import { answerOf, type Call } from "./side-thread.js";

parentPort?.on("message", async ({ module, name, input, answerTo }: Call) => {
  answerTo.postMessage(await answerOf(async () => (await import(module))[name](input, "full")));
});
