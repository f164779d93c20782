// Finds what an earlier release's import got wrong or left out, from its checkpoint's configs and the names of its tensors.
import { isDeepStrictEqual } from "node:util";
import type { OnProgress } from "../../system/progress.js";
import { readModules } from "../checkpoint/module.js";
import { readGguf } from "../gguf/reader.js";
import { metadataOf, readConfigs } from "./checkpoint.js";
import { readSamplingDefaults } from "./sampling-defaults.js";

/** The keys that sentence-transformers' settings decide. */
const SETTING_KEYS = /^plateau\.(embedding|tokenizer)\.|\.(pooling_type|context_length|normalizer\.\w+)$/;

const settingsAmong = (entries: Iterable<[string, unknown]>) =>
  new Map([...entries].filter(([key, value]) => value !== undefined && SETTING_KEYS.test(key)));

/** For a checkpoint whose weights are in the folder. */
export async function storedTensorNames(folder: string): Promise<string[]> {
  return (await readModules(folder)).flatMap(({ untaken }) => [...untaken.values()].map(({ name }) => name));
}

async function faultOf(path: string, folder: string, name: string, tensorNames: () => Promise<string[]>) {
  const { metadata, shapes } = readGguf(path);
  const { blueprint } = readConfigs(folder, name);
  if (blueprint.keys.pooling_type === undefined) {
    // Only the weights could tell whether that matrix is a mere copy of the embeddings.
    const lacksHead = !shapes.has("output.weight") && (await tensorNames()).includes("lm_head.weight");
    return lacksHead ? "left out its output matrix" : undefined;
  }
  const today = metadataOf(folder, blueprint, shapes.get("token_embd.weight")?.[0] ?? 0);
  const isSame = isDeepStrictEqual(settingsAmong(metadata), settingsAmong(Object.entries(today)));
  return isSame ? undefined : "ignored some of its settings";
}

/** `folder` needs no weights. Throws NotImportable for a checkpoint that would be refused today. */
export async function mustImportAgain(
  path: string,
  folder: string,
  tensorNames: () => Promise<string[]>,
  { name, onProgress }: { name: string; onProgress?: OnProgress },
): Promise<boolean> {
  const fault = await faultOf(path, folder, name, tensorNames);
  if (fault)
    onProgress?.({ task: `An earlier release's import of ${name} ${fault}, so it is imported again.` });
  return fault !== undefined;
}

/** The keys that an import has had only since release 2, as a reader of its file would give them. */
export function laterKeysOf(folder: string): Record<string, number> {
  const keys = Object.entries(readSamplingDefaults(folder)).flatMap(([key, value]) => {
    if (value === undefined) return [];
    const { f32, i32 } = value as { f32?: number; i32?: number };
    return [[key, i32 ?? Math.fround(f32 as number)]];
  });
  return Object.fromEntries(keys);
}
