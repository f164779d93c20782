// The machine's limits, and how near to them a step comes.
import { execFile } from "node:child_process";
import { statSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { NATIVE_FOLDER } from "../../dist/addon/addon-build.js";
import { Engine } from "../../dist/index.js";
import { readGguf } from "../../dist/model/gguf/reader.js";
import { runTool } from "../../dist/system/build-step.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";
import { median } from "../median.js";

const SOURCE = fileURLToPath(new URL("roofline.cpp", import.meta.url));
const PROMPT_TOKENS = 256;
const ANSWER_TOKENS = 24;

async function machineLimits(threads) {
  const program = join(defaultCacheDir(), "roofline");
  await runTool("c++", [
    "-std=c++20",
    "-O2",
    "-march=native",
    "-pthread",
    `-I${NATIVE_FOLDER}`,
    SOURCE,
    "-o",
    program,
  ]);
  return JSON.parse((await promisify(execFile)(program, [String(threads)])).stdout);
}

/** In the layers' matrices, which are all that a prompt's token passes through. */
function layerWeights(model) {
  const matrices = [...readGguf(model).shapes].filter(
    ([name, shape]) => name.startsWith("blk.") && shape.length === 2,
  );
  return matrices.reduce((sum, [, [rows, columns]]) => sum + rows * columns, 0);
}

async function medianSeconds(engine, body) {
  const times = [];
  for (let run = 0; run < 5; run++) {
    const start = performance.now();
    await engine.complete(body);
    times.push((performance.now() - start) / 1000);
  }
  return median(times);
}

/** The billions of operations a second of a prompt, and of bytes of weights a second of a lone answer. */
async function ratesOf(model, threads) {
  const engine = await Engine.open({ model, device: "cpu", threads, context: 512, kvTokens: 512 });
  const prompt = Array.from({ length: PROMPT_TOKENS }, (_, at) => 300 + at);
  const prefill = await medianSeconds(engine, { prompt, max_tokens: 1 });
  // So hot an answer never repeats itself, and gets no drafts.
  const hot = { prompt: [300], max_tokens: ANSWER_TOKENS, ignore_eos: true, temperature: 2, seed: 1 };
  const decode = await medianSeconds(engine, hot);
  await engine.close();
  return {
    operations: (2 * layerWeights(model) * PROMPT_TOKENS) / prefill / 1e9,
    bytes: (statSync(model).size * ANSWER_TOKENS) / decode / 1e9,
  };
}

export async function roofline(models, formats, threads) {
  const peak = await machineLimits(threads);
  const lines = [
    `Peak GOP/s: ${peak.int8} in 8 bits, ${peak.BF16} in BF16, ${peak.F32} in F32. Reading memory: ${peak.bytes} GB/s.`,
  ];
  const share = (rate, limit) => `${rate.toFixed(1)} (${Math.round((100 * rate) / limit)}%)`;
  for (const [name, { model }] of Object.entries(models)) {
    for (const format of formats) {
      const { operations, bytes } = await ratesOf(await model(format), threads);
      const computed = share(operations, peak[format === "F16" ? "F32" : format] ?? peak.int8);
      lines.push(
        `${name}, ${format}: a prompt runs at ${computed} GOP/s, and a lone answer reads weights at ${share(bytes, peak.bytes)} GB/s.`,
      );
    }
  }
  return lines.join("\n");
}
