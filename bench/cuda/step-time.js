// Times one build's decode steps with 64 jobs running, and prints the milliseconds for each. host-time.js runs it.
// Usage: node step-time.js FOLDER MODEL PROMPT_TOKENS
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { Dice } from "../../test/support/dice.js";

const JOBS = 64;
const TIMED_STEPS = 100;
/** The first job still decodes when the last has been prefilled and timed. */
const ANSWER_TOKENS = 500;

const [folder, model, promptTokens] = process.argv.slice(2);
const { Engine } = await import(pathToFileURL(join(folder, "dist", "index.js")));
const context = Number(promptTokens) + ANSWER_TOKENS;
const engine = await Engine.open({ model, device: "cuda", slots: JOBS, context, kvTokens: JOBS * context });

const dice = new Dice(1);
function complete(fields, call) {
  const prompt = Array.from({ length: Number(promptTokens) }, () => dice.int(0, 255));
  return engine.run(
    { url: "/v1/completions", body: { prompt, temperature: 0, ignore_eos: true, ...fields } },
    call,
  );
}

const others = Array.from({ length: JOBS - 1 }, () => new AbortController());
const running = others.map(({ signal }) => complete({ max_tokens: ANSWER_TOKENS }, { signal }));
// It is prefilled last, so every step from its first token to its last decodes all 64 jobs and nothing else.
const last = await complete({ max_tokens: TIMED_STEPS + 1 });
if (last.error) throw last.error;
for (const other of others) other.abort();
const { firstTokenAt, finishedAt } = last.timings;
const ranThroughout = ({ status, timings }) => status === "cancelled" && timings.firstTokenAt <= firstTokenAt;
if (!(await Promise.all(running)).every(ranThroughout)) throw new Error("The jobs did not all run together.");
await engine.close();
console.log((finishedAt - firstTokenAt) / TIMED_STEPS);
