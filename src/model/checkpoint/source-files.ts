// Which files of a checkpoint's folder an import can depend on. It loads no parser, since every start asks for this.
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";

/** sentence-transformers keeps each module's config in a folder of its own. */
export const MODULE_CONFIGS = {
  pooling: "1_Pooling/config.json",
  normalize: "2_Normalize/config.json",
  logitScore: "1_LogitScore/config.json",
};

export function sourceFiles(folder: string): string[] {
  const nested = Object.values(MODULE_CONFIGS).filter((name) => existsSync(join(folder, name)));
  const names = [...readdirSync(folder), ...nested];
  const readsSentencePiece = !names.includes("tokenizer.json");
  return names
    .filter(
      (name) =>
        /\.(json|jinja|safetensors)$/.test(name) || (readsSentencePiece && name === "tokenizer.model"),
    )
    .sort();
}
