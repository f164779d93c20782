// Counts the rows that engines compute, from outside the product, and decides how many they may.

import { mkdtempSync, readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { llamaSource } from "../../dist/addon/llama-source.js";
import { runTool } from "../../dist/system/build-step.js";
import { until } from "../support/processes.js";

const SOURCE = fileURLToPath(new URL("witness.cpp", import.meta.url));
const [ROW_TOKEN, JOB_TOKEN] = [1, 2];
const NO_LIMIT = 2 ** 24;

export const letterOf = (index) => String.fromCharCode(97 + (index % 26));

/** A prompt's last token is computed whatever is shared. The answer repeats one letter, so it shows whose it is. */
function markedBody(index, tokens, mark) {
  return {
    prompt: [...Buffer.from(`Row ${index}`), mark],
    max_tokens: tokens,
    temperature: 0,
    logit_bias: { [letterOf(index).charCodeAt(0)]: 100 },
  };
}

export const markedJob = (tokens) => markedBody(0, tokens, JOB_TOKEN);

export function markedRows(count, tokens = 4) {
  return Array.from({ length: count }, (_, index) => ({
    custom_id: `row-${index}`,
    method: "POST",
    url: "/v1/completions",
    body: markedBody(index, tokens, ROW_TOKEN),
  }));
}

/** What `digestOf` gives for the right results of `rows`. */
export function answersTo(rows) {
  return rows.map(({ custom_id, body }, index) => [custom_id, letterOf(index).repeat(body.max_tokens)]);
}

export const digestOf = (results) =>
  results.map(({ custom_id, response }) => [custom_id, response?.body.choices?.[0].text]);

export async function startWitness({ stepMs = 0 } = {}) {
  const folder = mkdtempSync(join(tmpdir(), "plateau-witness-"));
  const [library, logPath, limitPath] = ["witness.so", "witness.log", "witness.limit"].map((name) =>
    join(folder, name),
  );
  const llama = await llamaSource();
  const includes = [`-I${llama}/include`, `-I${llama}/ggml/include`];
  await runTool("c++", ["-std=c++20", "-shared", "-fPIC", ...includes, SOURCE, "-o", library, "-ldl"]);
  for (const path of [logPath, limitPath]) writeFileSync(path, "");
  /** The engine's name for each row that it began, and "!" for each marked job. */
  const log = () => readFileSync(logPath, "latin1");
  /** Engines stall at the next row once the log is this long. */
  const allow = (length = NO_LIMIT) => truncateSync(limitPath, length);
  allow();
  return {
    log,
    allow,
    close: () => rmSync(folder, { recursive: true }),
    reached: (length) => until(() => log().length >= length, `${length} rows to begin`, 150_000),
    reset(length) {
      allow(length);
      truncateSync(logPath);
    },
    env: (name = "a") => ({
      LD_PRELOAD: library,
      WITNESS_LOG: logPath,
      WITNESS_LIMIT: limitPath,
      WITNESS_NAME: name,
      WITNESS_STEP_MICROSECONDS: String(1000 * stepMs),
    }),
  };
}
