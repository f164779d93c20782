// `npm run bench:embeddings`: 2,000 texts of mixed length, in Plateau, sentence-transformers and ONNX Runtime by turns.
import { spawn } from "node:child_process";
import { on } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { Command } from "commander";
import { integer } from "../../dist/cli/flags.js";
import { Engine } from "../../dist/index.js";
import { defaultThreads } from "../../dist/system/host.js";
import { Dice } from "../../test/support/dice.js";
import { EMBEDDER, realEmbedder } from "../../test/support/encoders.js";
import { pythonPath } from "../../test/support/python.js";
import { median } from "../median.js";
import { NO_TELEMETRY } from "../peers/openvino.js";
import { ratio } from "../throughput/report.js";
import { paragraph, question } from "../throughput/texts.js";

const PACKAGES = ["sentence-transformers==6.3.0", "onnxruntime==1.32.0"];
const PEER = fileURLToPath(new URL("peer.py", import.meta.url));

const {
  texts: count,
  rounds,
  threads,
} = new Command("bench:embeddings")
  .option("--texts <n>", "how many texts", integer(1, 2048), 2000)
  .option("--rounds <n>", "runs of each contender", integer(1), 3)
  .option("--threads <n>", "CPU threads", integer(1), defaultThreads())
  .parse()
  .opts();

const dice = new Dice(1);
/** Questions, sentences and passages of up to about 220 tokens. */
const texts = Array.from(
  { length: count },
  () => [question(dice), paragraph(dice, dice.int(1, 3)), paragraph(dice, dice.int(4, 11))][dice.int(0, 2)],
);

/** `run` gives the seconds that all the texts took, from text to vectors, and the vectors. */
async function plateau(quant) {
  const engine = await Engine.open({ model: await realEmbedder(quant), device: "cpu", threads });
  async function run(input) {
    const started = performance.now();
    const { data } = await engine.embed({ input });
    return { seconds: (performance.now() - started) / 1000, vectors: data.map(({ embedding }) => embedding) };
  }
  return { run, stop: () => engine.close() };
}

async function peer(kind) {
  const options = { stdio: ["pipe", "pipe", "inherit"], env: { ...process.env, ...NO_TELEMETRY } };
  const child = spawn(await pythonPath(PACKAGES), [PEER, kind, EMBEDDER, threads], options);
  const answers = on(createInterface(child.stdout), "line", { close: ["close"] });
  async function run(input) {
    child.stdin.write(`${JSON.stringify(input)}\n`);
    return JSON.parse((await answers.next()).value[0]);
  }
  return { run, stop: () => child.stdin.end() };
}

const contenders = {
  "sentence-transformers": await peer("torch"),
  "ONNX Runtime, F32": await peer("model.onnx"),
  "ONNX Runtime, int8": await peer("model_quantized.onnx"),
  "Plateau, F32": await plateau("F32"),
  "Plateau, Q8_0": await plateau("Q8_0"),
};
const runs = Object.fromEntries(Object.keys(contenders).map((name) => [name, []]));
for (const { run } of Object.values(contenders)) await run(texts.slice(0, 32));
for (let round = 0; round < rounds; round++) {
  for (const [name, { run }] of Object.entries(contenders)) runs[name].push(await run(texts));
}
for (const { stop } of Object.values(contenders)) await stop();

const reference = runs["sentence-transformers"];
const cosine = (vector, at) =>
  vector.reduce((sum, value, column) => sum + value * reference[0].vectors[at][column], 0);
console.log(
  "| Contender | Texts a second | Against sentence-transformers | Lowest cosine |\n|---|--:|--:|--:|",
);
for (const [name, own] of Object.entries(runs)) {
  const rate = count / median(own.map(({ seconds }) => seconds));
  console.log(
    `| ${name} | ${rate.toFixed(0)} | ${ratio(reference, own)} | ${Math.min(...own[0].vectors.map(cosine)).toFixed(4)} |`,
  );
}
