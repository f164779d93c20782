// What the confidence of five labels costs. The same rows run with and without it, by turns, in one engine.
import { Command } from "commander";
import { integer } from "../../dist/cli/flags.js";
import { Engine } from "../../dist/index.js";
import { defaultThreads } from "../../dist/system/host.js";
import { DEVICE } from "../../test/support/device.js";
import { Dice } from "../../test/support/dice.js";
import { realModel } from "../../test/support/models.js";
import { median } from "../median.js";
import { ratio } from "../throughput/report.js";
import { paragraph } from "../throughput/texts.js";

const MOST_SLOWDOWN = 1.5;
/** With the question and the chat template, a prompt has about 200 tokens. */
const SENTENCES = 8;
/** Some begin with the same token, and most have several. */
const LABELS = ["very good", "very bad", "neutral", "neutral or mixed", "negative"];
const FORMS = {
  "--choices": { choice: LABELS },
  "--schema": { json: { type: "object", properties: { label: { enum: LABELS } }, required: ["label"] } },
};

const { model, rows, rounds, threads } = new Command("confidence")
  .option("--model <name>", "by default, SmolLM2-135M in 8 bits")
  .option("--rows <n>", "rows in each run", integer(1), 32)
  .option("--rounds <n>", "runs of each kind", integer(1), 5)
  .option("--threads <n>", "CPU threads", integer(1), defaultThreads())
  .parse()
  .opts();

const dice = new Dice(1);
const prompts = Array.from(
  { length: rows },
  () => `${paragraph(dice, SENTENCES)}\nIs this ${LABELS.join(", ")}?`,
);

async function run(engine, fields) {
  const startedAt = performance.now();
  const replies = await Promise.all(
    prompts.map((content) =>
      engine.chat({ messages: [{ role: "user", content }], temperature: 0, max_tokens: 32, ...fields }),
    ),
  );
  return {
    seconds: (performance.now() - startedAt) / 1000,
    answers: replies.map(({ choices }) => choices[0].message.content).join("\n"),
    promptTokens: replies.reduce((sum, { usage }) => sum + usage.prompt_tokens, 0),
  };
}

const engine = await Engine.open({ model: model ?? (await realModel()), device: DEVICE, threads });
try {
  const { promptTokens } = await run(engine, { max_tokens: 1 });
  console.log(`${rows} rows, with ${Math.round(promptTokens / rows)} prompt tokens on average`);
  for (const [name, structured_outputs] of Object.entries(FORMS)) {
    const plain = [];
    const scored = [];
    for (let round = 0; round < rounds; round++) {
      for (const confidence of round % 2 ? [true, false] : [false, true])
        (confidence ? scored : plain).push(await run(engine, { structured_outputs, confidence }));
      if (scored[round].answers !== plain[round].answers) throw new Error("Confidence changed an answer.");
    }
    const seconds = median(plain.map((each) => each.seconds)).toFixed(1);
    console.log(`${name}: ${seconds} s plain, and ${ratio(scored, plain)} of that with confidence`);
    if (median(scored.map((each, round) => each.seconds / plain[round].seconds)) > MOST_SLOWDOWN)
      process.exitCode = 1;
  }
} finally {
  await engine.close();
}
