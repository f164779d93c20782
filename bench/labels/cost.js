// What eight labels cost over reading their prompts. The same tokens run both ways, by turns, in one engine.
import { Command } from "commander";
import { integer } from "../../dist/cli/flags.js";
import { Engine } from "../../dist/index.js";
import { QUESTIONS_URL } from "../../dist/protocol/questions.js";
import { defaultThreads } from "../../dist/system/host.js";
import { DEVICE } from "../../test/support/device.js";
import { Dice } from "../../test/support/dice.js";
import { realModel } from "../../test/support/models.js";
import { median } from "../median.js";
import { ratio } from "../throughput/report.js";
import { paragraph } from "../throughput/texts.js";

const MOST_SLOWDOWN = 1.15;
/** A short message. The shorter a row, the more the labels weigh. */
const SENTENCES = 2;
const LABELS = ["travel", "politics", "sports", "health", "science", "music", "weather", "food"];

const { model, rows, rounds, threads } = new Command("cost")
  .option("--model <name>", "by default, SmolLM2-135M in 8 bits")
  .option("--rows <n>", "rows in each run", integer(1), 100)
  .option("--rounds <n>", "runs of each kind", integer(1), 5)
  .option("--threads <n>", "CPU threads", integer(1), defaultThreads())
  .parse()
  .opts();

const dice = new Dice(1);
const topic = { type: "choice", criteria: Object.fromEntries(LABELS.map((label) => [label, null])) };
const bodies = Array.from({ length: rows }, () => ({
  state: paragraph(dice, SENTENCES),
  questions: { topic },
}));

async function timed(items, run) {
  const startedAt = performance.now();
  await Promise.all(items.map(run));
  return { seconds: (performance.now() - startedAt) / 1000 };
}

const engine = await Engine.open({ model: model ?? (await realModel()), device: DEVICE, threads });
try {
  const prompts = (
    await Promise.all(bodies.map((body) => engine.promptTokens({ url: QUESTIONS_URL, body })))
  ).flat();
  // A job must draw a token to make the engine read its whole prompt. The first one takes no further step.
  const read = () =>
    timed(prompts, (prompt) => engine.complete({ prompt: [...prompt], max_tokens: 1, temperature: 0 }));
  // A new owner has no leaning in the cache, so each round pays for it as a batch does.
  const ask = (round) => timed(bodies, (body) => engine.ask(body, { owner: `round ${round}` }));

  await read();
  const [alone, labelled] = [[], []];
  for (let round = 0; round < rounds; round++) {
    if (round % 2) alone.push(await read());
    labelled.push(await ask(round));
    if (round % 2 === 0) alone.push(await read());
  }
  const tokens = Math.round(prompts.reduce((sum, { length }) => sum + length, 0) / rows);
  const seconds = median(alone.map((run) => run.seconds)).toFixed(1);
  console.log(`${rows} prompts of ${tokens} tokens on average take ${seconds} s to read`);
  console.log(`With eight labels: ${ratio(labelled, alone)} of that`);
  if (median(labelled.map((run, round) => run.seconds / alone[round].seconds)) > MOST_SLOWDOWN)
    process.exitCode = 1;
} finally {
  await engine.close();
}
