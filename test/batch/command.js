// Files of rows, and `plateau batch` run on them as a user would.
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { onTestFinished } from "vitest";
import { openWithoutWeights } from "../../dist/runner/loaded-model.js";
import { DEVICE } from "../support/device.js";
import { Dice } from "../support/dice.js";
import { tinyModel } from "../support/models.js";
import { launch } from "../support/processes.js";

export const MAIN = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));
export const SLOTS = 4;
export const SMALL_ENGINE = ["--slots", SLOTS, "--context", 1024, "--kv-tokens", 4096].map(String);
export const ENGINE = ["--model", await tinyModel(), "--device", DEVICE, "--threads", "1", ...SMALL_ENGINE];

export const jsonl = (values) => values.map((value) => `${JSON.stringify(value)}\n`).join("");

export function parseJsonl(text) {
  const lines = text.split("\n");
  if (lines.pop() !== "") throw new Error("The last line does not end.");
  return lines.map((line) => JSON.parse(line));
}

export function chatRow(custom_id, content, fields) {
  const body = { messages: [{ role: "user", content }], max_tokens: 3, ...fields };
  return { custom_id, method: "POST", url: "/v1/chat/completions", body };
}

/** A folder that goes when its test ends. Commands run in it, on the tiny model unless they name a server. */
export function workspace() {
  const folder = mkdtempSync(join(tmpdir(), "plateau-batch-"));
  const children = [];
  onTestFinished(async () => {
    await Promise.all(children.map((child) => child.kill()));
    rmSync(folder, { recursive: true, force: true });
  });
  const path = (name) => join(folder, name);
  const read = (name) => readFileSync(path(name), "utf8");

  /** `through` is a command that runs the rest of its arguments. */
  function start(args, { env, through = [] } = {}) {
    const engine = args.includes("--server") ? [] : ENGINE;
    const [command, ...rest] = [...through, process.execPath, MAIN, "batch", ...engine, ...args.map(String)];
    children.push(launch(command, rest, { env, cwd: folder }));
    return children.at(-1);
  }

  return {
    folder,
    path,
    read,
    start,
    results: (name) => parseJsonl(read(name)),
    write(name, content) {
      writeFileSync(path(name), Array.isArray(content) ? jsonl(content) : content);
      return path(name);
    },
    async run(args, options) {
      const child = start(args, options);
      return { code: await child.exited, output: child.output() };
    },
  };
}

/** 6 documents x 8 questions, shuffled, as text for the tiny model. */
export function documentQuestions(seed) {
  const dice = new Dice(seed);
  const words = "memory queue model token story little water world people number question answer".split(" ");
  const text = (count) => Array.from({ length: count }, () => dice.pick(words)).join(" ");
  const prompts = Array.from({ length: 6 }, () => text(200)).flatMap((document) =>
    Array.from({ length: 8 }, (_, question) => `${document}\n\nQuestion ${question}: ${text(6)}?`),
  );
  return dice.some(prompts, 48, 48).map((prompt, index) => chatRow(`q-${index}`, prompt, { max_tokens: 8 }));
}

/** Prompt tokens that were not shared, by the rows' own usage. */
export function computedTokens(results) {
  const usages = results.map(({ response }) => response.body.usage);
  return usages.reduce(
    (sum, usage) => sum + usage.prompt_tokens - usage.prompt_tokens_details.cached_tokens,
    0,
  );
}

/** No order computes less than each distinct prefix once: the nodes of the prompts' trie. */
function fewestTokens(prompts) {
  const root = new Map();
  let nodes = 0;
  for (const tokens of prompts) {
    let node = root;
    for (const token of tokens) {
      if (!node.has(token)) nodes++;
      node = node.get(token) ?? node.set(token, new Map()).get(token);
    }
  }
  return nodes;
}

/** The prompt tokens of all the rows, and the fewest that any order computes. */
export async function promptTokensOf(rows) {
  const prompts = await openWithoutWeights({ model: await tinyModel(), device: "cpu" });
  const each = await Promise.all(rows.map((row) => prompts.promptTokens(row))).finally(() => prompts.close());
  const tokens = each.flat();
  return { all: tokens.reduce((sum, { length }) => sum + length, 0), fewest: fewestTokens(tokens) };
}
