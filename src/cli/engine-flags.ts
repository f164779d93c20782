// The flags of every command that opens an engine or checks requests.
import { existsSync } from "node:fs";
import type { Command, Option } from "commander";
import { DEFAULT_MODEL } from "../model/default-model.js";
import { DEVICES } from "../plan/device/gpus.js";
import { type EngineOptions, MOST_IMAGE_TOKENS, RANGES } from "../plan/options.js";
import { DEFAULT_LIMITS, type Limits } from "../protocol/limits.js";
import { addFlags, decimal, flag, integer, repeatedFlag, size } from "./flags.js";

export type EngineFlags = Omit<EngineOptions, "lora" | "limits"> & Limits & { lora?: [string, string][] };

function adapter(text: string): [string, string] {
  const [, name, path] = /^([^=]+)=(.+)$/.exec(text) ?? [];
  if (!name || !path) throw new Error("Write it as NAME=PATH.");
  return [name, path];
}

const MODEL_HELP = "a .gguf file, a Hugging Face folder, or hf:owner/repo[:quant]";

export type ModelsFlags = Omit<EngineFlags, "model"> & { model: string | string[] };

/** A path may hold a comma or an equals sign, so one that exists is taken whole. */
const isPath = (text: string) => existsSync(text) || existsSync(text.replace(/:\w+$/, ""));

/** For the commands that take several models. Commas separate them too, which is how a variable gives several. */
export function modelsFlag(): Option {
  return flag("--model <model>", `${MODEL_HELP}; repeat it for more, with NAME= in front to name one`)
    .argParser((text: string, earlier: string | string[]) => [
      ...(Array.isArray(earlier) ? earlier : []),
      ...(isPath(text) ? [text] : text.split(",").map((each) => each.trim())),
    ])
    .default(DEFAULT_MODEL);
}

export function namedModel(text: string): { model: string; modelName?: string } {
  const [, modelName, model] = (!isPath(text) && /^([^=]+)=(.+)$/.exec(text)) || [];
  return model ? { model, modelName } : { model: text };
}

export function addLimitFlags(command: Command): Command {
  const options = [
    flag("--max-request-bytes <size>", "largest request or batch row, without its pictures", size),
    flag("--max-image-bytes <size>", "pictures and PDFs in one request", size),
    flag("--max-json-depth <n>", "deepest JSON in a request", integer(4, 512)),
    flag("--max-schema-bytes <size>", "largest JSON schema or tool set", size),
    flag("--max-schema-depth <n>", "deepest JSON schema", integer(1, 256)),
    flag("--max-stop-strings <n>", "stop strings in a request", integer(0, 256)),
    flag("--max-top-logprobs <n>", "alternatives for each token", integer(0, 256)),
  ];
  for (const option of options) {
    const fallback = DEFAULT_LIMITS[option.attributeName() as keyof Limits];
    command.addOption(option.default(fallback).helpGroup("Limits:"));
  }
  return command;
}

/** Adds the limit flags too. */
export function addEngineFlags(
  command: Command,
  model = flag("--model <model>", MODEL_HELP).default(DEFAULT_MODEL),
): Command {
  addFlags(command, "Engine:", [
    model,
    flag("--model-name <name>", "the name that requests use"),
    repeatedFlag("--lora <name=path>", "a resident adapter: a GGUF file or a PEFT folder", adapter),
    flag("--chat-template <file>", "a Jinja template that replaces the model's"),
    flag("--mmproj <file>", "the vision projector of a GGUF model (default: the one that comes with it)"),
    flag(
      "--max-image-tokens <tokens>",
      "the most that one image takes (default: up to 2,048); 0 for text alone",
      integer(0, MOST_IMAGE_TOKENS),
    ),
    flag("--cache-dir <folder>", "where downloaded and imported models are kept"),
    flag("--device <device>", "where the model runs").choices(DEVICES).default("auto"),
    repeatedFlag("--tensor-split <shares>", "each GPU's share of the layers, such as 3,1", decimal),
    flag("--threads <n>", "CPU threads", integer(...RANGES.threads)),
    flag(
      "--slots <n>",
      "sequences at once (default: 16 on a CPU, 64 on a GPU or for an encoder)",
      integer(...RANGES.slots),
    ),
    flag("--context <tokens>", "tokens in one sequence (default: up to 32,768)", integer(...RANGES.context)),
    flag(
      "--kv-tokens <tokens>",
      "size of the KV pool (default: what the budget leaves)",
      integer(...RANGES.kvTokens),
    ),
    flag("--step-tokens <tokens>", "tokens in one decode step", integer(...RANGES.stepTokens)),
    flag("--default-max-tokens <n>", "for a request without max_tokens (default: 1,024)", integer(1)),
    flag("--max-memory <budget>", "the engine's host ceiling: a size, or a fraction of what is free"),
    flag("--max-device-memory <budget>", "the same for each GPU"),
    flag("--no-prefix-sharing", "compute every prompt in full"),
  ]);
  return addLimitFlags(command);
}

function pick<T, K extends keyof T>(from: T, keys: readonly K[]): Pick<T, K> {
  return Object.fromEntries(keys.map((key) => [key, from[key]])) as Pick<T, K>;
}

export function limitsFrom(flags: Limits): Limits {
  return pick(flags, Object.keys(DEFAULT_LIMITS) as (keyof Limits)[]);
}

export function engineOptionsFrom(flags: EngineFlags): EngineOptions {
  const lora = Object.fromEntries(flags.lora ?? []);
  if (Object.keys(lora).length < (flags.lora?.length ?? 0)) throw new Error("Two --lora flags share a name.");
  return {
    ...pick(flags, ["model", "modelName", "chatTemplate", "cacheDir", "defaultMaxTokens", "prefixSharing"]),
    ...pick(flags, ["device", "tensorSplit", "threads", "slots", "context", "kvTokens", "stepTokens"]),
    ...pick(flags, ["maxMemory", "maxDeviceMemory", "keepPrefixes", "mmproj", "maxImageTokens"]),
    lora,
    limits: limitsFrom(flags),
  };
}

/** The flags that describe one model are the first one's. The rest hold for all. */
export function modelOptionsFrom(flags: ModelsFlags): EngineOptions[] {
  return [flags.model].flat().map((text, index) => {
    const own =
      index === 0
        ? {}
        : { modelName: undefined, lora: undefined, chatTemplate: undefined, mmproj: undefined };
    return engineOptionsFrom({ ...flags, ...own, ...namedModel(text) });
  });
}
