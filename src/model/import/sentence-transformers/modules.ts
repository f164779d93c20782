// Reads modules.json, which lists a sentence-transformers model's stages, and the configs of those after the first.
import { existsSync } from "node:fs";
import { join } from "node:path";
import Type from "typebox";
import { readJson, readOptionalJson } from "../../checkpoint/json-file.js";
import { NotImportable } from "../../checkpoint/refusal.js";
import { MODULE_CONFIGS } from "../../checkpoint/source-files.js";

/** llama_pooling_type in llama.h. */
export const POOLING_TYPES = { mean: 1, cls: 2, lasttoken: 3, rank: 4 };

const MODULES_FILE = "modules.json";
export const MODULE_FILES = [MODULES_FILE, ...Object.values(MODULE_CONFIGS)];

/** The stages that we run, in their order. A model may end after any of them. */
const PIPELINES = [
  ["Transformer", "Pooling", "Normalize"],
  ["Transformer", "LogitScore"],
];

const Modules = Type.Array(Type.Object({ type: Type.String(), path: Type.String() }));
/** Older files have a switch for each mode, such as `pooling_mode_cls_token`. */
const Pooling = Type.Object({
  pooling_mode: Type.Optional(Type.Union([Type.String(), Type.Array(Type.String())])),
  include_prompt: Type.Optional(Type.Boolean()),
});
const Normalize = Type.Partial(
  Type.Object({ module_input_name: Type.String(), module_output_name: Type.String() }),
);
const TokenId = Type.Integer({ minimum: 0 });
const LogitScore = Type.Object({ true_token_id: TokenId, false_token_id: Type.Optional(TokenId) });

function readStages(path: string): string[] {
  const modules = existsSync(path) ? readJson(path, Modules) : [];
  // A class from any other package is the repository's own code, whatever its name.
  const kinds = modules.map(({ type }) => type.replace(/^sentence_transformers\..*\./, ""));
  const pipeline = PIPELINES.find((stages) => stages[1] === kinds[1]) ?? PIPELINES[0];
  for (const [index, { path: folder }] of modules.entries()) {
    const kind = kinds[index];
    if (kind !== pipeline?.[index]) {
      const problem = `it has a sentence-transformers module of the kind ${kind}, in place ${index}`;
      throw new NotImportable(path, problem);
    }
    const usual = index === 0 ? "" : `${index}_${kind}`;
    if (folder !== usual)
      throw new NotImportable(path, `its ${kind} module has the path "${folder}", not "${usual}"`);
  }
  return kinds;
}

function readPoolingType(path: string, hasPrompt: boolean): number {
  const config = readJson(path, Pooling);
  if (hasPrompt && config.include_prompt === false)
    throw new NotImportable(path, "it leaves its default prompt out of the pooling");
  const switchedOn = Object.entries(config)
    .filter(([name, value]) => name.startsWith("pooling_mode_") && (value as unknown) === true)
    .map(([name]) => name.replace(/^pooling_mode_|_tokens?$/g, ""));
  const mode = [config.pooling_mode ?? switchedOn].flat().join(" and ") || "mean";
  if (mode === "mean" || mode === "cls" || mode === "lasttoken") return POOLING_TYPES[mode];
  throw new NotImportable(path, `it pools by ${mode}, not by mean, cls or lasttoken`);
}

function checkNormalize(path: string): void {
  const config = readOptionalJson(path, Normalize);
  for (const key of ["module_input_name", "module_output_name"] as const) {
    if ((config[key] ?? "sentence_embedding") !== "sentence_embedding")
      throw new NotImportable(path, `its ${key} is ${config[key]}, not sentence_embedding`);
  }
}

/** Undefined for a checkpoint with no Pooling module. */
export function readPooling(folder: string, hasPrompt: boolean) {
  const stages = readStages(join(folder, MODULES_FILE));
  if (!stages.includes("Pooling")) return undefined;
  const normalizes = stages.includes("Normalize");
  if (normalizes) checkNormalize(join(folder, MODULE_CONFIGS.normalize));
  return { type: readPoolingType(join(folder, MODULE_CONFIGS.pooling), hasPrompt), normalizes };
}

/** The tokens whose logits give a causal reranker's score. Undefined for a checkpoint with no LogitScore module. */
export function readLogitScore(folder: string) {
  if (!readStages(join(folder, MODULES_FILE)).includes("LogitScore")) return undefined;
  const config = readJson(join(folder, MODULE_CONFIGS.logitScore), LogitScore);
  return { yes: config.true_token_id, no: config.false_token_id };
}
