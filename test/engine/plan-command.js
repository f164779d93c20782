// Runs `plateau plan`.
import { expect } from "vitest";
import { generatedModel } from "../support/models.js";
import { plateau } from "../support/service.js";

/** Few weights, and 32 KiB of KV for each token. */
export const hungryModel = (changes) =>
  generatedModel({ name: "hungry", layers: 16, heads: 8, headSize: 64, context: 1024, ...changes });

export async function plan(flags, env) {
  const model = flags.includes("--model") ? [] : ["--model", await hungryModel()];
  const command = plateau(["plan", "--threads", 1, ...model, ...flags], { env });
  return { code: await command.exited, output: command.output() };
}

export async function planJson(flags, env) {
  const { code, output } = await plan(["--json", ...flags], env);
  expect(code, output).toBe(0);
  return JSON.parse(output.slice(output.indexOf("{")));
}
