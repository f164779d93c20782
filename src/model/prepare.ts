// Turns what `--model` and `--lora` name into GGUF files that llama.cpp can load.
// The hub client and the importers load only when they have work, since a worker would hold them for good.
import { existsSync, readdirSync, statSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { defaultCacheDir } from "../system/cache-dir.js";
import type { OnProgress } from "../system/progress.js";
import { checkAdapter, checkModel } from "./gguf/check.js";
import { chooseGguf, ggufModels, noSuchGguf, type Quantize } from "./gguf/quant.js";
import { partsOf, readAllParts, stemOf } from "./gguf/split.js";
import { cachedFile, digestOf, modelCache, removeEntries } from "./hub/cache.js";
import { type HubAccess, hubAccess } from "./hub/environment.js";
import { isHubName, parseHubName } from "./hub/name.js";
import { pinned } from "./hub/pins.js";

export interface SourceOptions {
  cacheDir?: string;
  onProgress?: OnProgress;
  /** By default, as the environment says. */
  hub?: HubAccess;
  /** Ask the hub for a newer version of what is in the cache. */
  refresh?: boolean;
}

export interface PrepareOptions extends SourceOptions {
  quantize: Quantize;
}

export interface PreparedModel {
  path: string;
  /** The name that it is served under, unless the user gives another. */
  name: string;
}

function withDefaults<Options extends SourceOptions>(options: Options) {
  const hub = options.hub ?? hubAccess();
  return {
    ...options,
    hub,
    refresh: options.refresh && !hub.offline,
    cache: modelCache(resolve(options.cacheDir ?? defaultCacheDir())),
  };
}

const isFolder = (path: string) => statSync(path, { throwIfNoEntry: false })?.isDirectory() ?? false;

function existing(path: string): string {
  if (existsSync(path)) return resolve(path);
  const mayBeRepository = /^\w[\w.-]*\/[\w.:-]+$/.test(path) && !/\.gguf$/i.test(path);
  throw new Error(
    `${path} does not exist.${mayBeRepository ? ` For a model on Hugging Face, write hf:${path}.` : ""}`,
  );
}

/** Imports a folder once for each state of its files. The import of an earlier state is removed. */
function importOnce(cache: string, folder: string, variant: string, make: (draft: string) => Promise<void>) {
  const pooling = join("1_Pooling", "config.json");
  const names = [...readdirSync(folder), ...(existsSync(join(folder, pooling)) ? [pooling] : [])];
  const readsSentencePiece = !names.includes("tokenizer.json");
  const state = names
    .filter(
      (name) =>
        /\.(json|jinja|safetensors)$/.test(name) || (readsSentencePiece && name === "tokenizer.model"),
    )
    .sort()
    .map((name) => {
      const stats = statSync(join(folder, name), { throwIfNoEntry: false });
      return [name, stats?.size, stats?.mtimeMs];
    });
  const path = join(
    cache,
    "folders",
    `${basename(folder)}-${digestOf([folder, variant])}`,
    `${digestOf(state)}.gguf`,
  );
  return cachedFile(path, async (draft) => {
    await make(draft);
    await removeEntries(dirname(path), (name) => !name.startsWith(basename(path)));
  });
}

async function fromFolder(
  folder: string,
  quant: string | undefined,
  options: PrepareOptions,
): Promise<PreparedModel> {
  const names = readdirSync(folder);
  const name = basename(folder);
  if (names.includes("config.json") && names.some((file) => /^(gptq_)?model.*\.safetensors/.test(file))) {
    const path = await importOnce(withDefaults(options).cache, folder, quant ?? "", async (draft) => {
      const { importCheckpoint } = await import("./import/checkpoint.js");
      await importCheckpoint(folder, draft, { ...options, name, quant });
    });
    return { path, name };
  }
  const models = ggufModels(names);
  const chosen = chooseGguf(models, quant);
  if (chosen) return { path: join(folder, chosen), name };
  if (models.length > 0) throw noSuchGguf(folder, models, quant);
  if (names.includes("adapter_config.json")) throw new Error(`${folder} is an adapter. Give it with --lora.`);
  const { NotImportable } = await import("./checkpoint/refusal.js");
  throw new NotImportable(folder, "it has no GGUF file, and no config.json with model.safetensors");
}

async function locate(spec: string, options: PrepareOptions): Promise<PreparedModel> {
  if (isHubName(spec)) {
    const hubName = parseHubName(spec);
    const settings = { ...withDefaults(options), name: hubName.repository };
    const pull = async (home: string) => (await import("./hub/pull.js")).pullModel(hubName, home, settings);
    return { path: await pinned(hubName, "model", settings, pull), name: hubName.repository };
  }
  const [, folder, quant] = /^(.+):(\w+)$/.exec(spec) ?? [];
  if (folder && !existsSync(spec) && isFolder(folder))
    return fromFolder(resolve(folder), quant?.toUpperCase(), options);
  const path = existing(spec);
  if (isFolder(path)) return fromFolder(path, undefined, options);
  if (path.endsWith(".safetensors")) throw new Error(`${spec} is one file of a checkpoint. Give its folder.`);
  return { path: partsOf(path)[0], name: basename(stemOf(path)) };
}

/** `spec` is a GGUF file, `folder[:quant]`, or `hf:owner/repo[@revision][:quant]`. */
export async function prepareModel(spec: string, options: PrepareOptions): Promise<PreparedModel> {
  const model = await locate(spec, options);
  checkModel(model.path, readAllParts(model.path));
  return model;
}

/** `spec` is a GGUF file, a PEFT folder, or a PEFT repository. `basePath` is the prepared model. */
export async function prepareAdapter(
  spec: string,
  basePath: string,
  options: SourceOptions = {},
): Promise<string> {
  const settings = withDefaults(options);
  const base = readAllParts(basePath);
  const pull = async (home: string) =>
    (await import("./hub/pull.js")).pullAdapter(parseHubName(spec), home, settings);
  const source = isHubName(spec)
    ? await pinned(parseHubName(spec), "adapter", settings, pull)
    : existing(spec);
  const make = async (draft: string) =>
    (await import("./import/adapter.js")).importAdapter(source, draft, base);
  // The import depends on the model's architecture and the size of its heads.
  const variant = digestOf(
    [...base.metadata].filter(([key]) => /architecture|attention|embedding/.test(key)),
  );
  const path = isFolder(source) ? await importOnce(settings.cache, source, variant, make) : source;
  checkAdapter(spec, readAllParts(path), base);
  return path;
}
