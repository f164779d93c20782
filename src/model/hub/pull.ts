// Brings a repository's model into its cache folder: a GGUF as it is, or a checkpoint by import.
import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { basename, join } from "node:path";
import { NotImportable } from "../checkpoint/refusal.js";
import { INDEX_FILE, weightFiles, weightsEntry } from "../checkpoint/safetensors.js";
import { checkQuant, chooseGguf, ggufModels, noSuchGguf } from "../gguf/quant.js";
import { partsOf } from "../gguf/split.js";
import { ADAPTER_FILES } from "../import/adapter.js";
import { type ImportOptions, importCheckpoint, readConfigs } from "../import/checkpoint.js";
import { SETTINGS_FILES } from "../import/quantized/scheme.js";
import { SENTENCE_FILES } from "../import/sentence-transformers.js";
import { tokenizerFiles } from "../import/tokenizer/tokenizer.js";
import { cachedFile, digestOf } from "./cache.js";
import { HubAway, HubClient, type HubFile } from "./client.js";
import { download } from "./download.js";
import type { HubAccess } from "./environment.js";
import type { HubName } from "./name.js";
import { sharedFiles } from "./shared-cache.js";

type PullOptions = Omit<ImportOptions, "quant">;

/** A repository as it is now. Files go into folders named after their checksums, so versions never mix. */
class Snapshot {
  readonly label: string;

  constructor(
    private readonly hub: HubClient,
    private readonly files: Map<string, HubFile>,
    private readonly home: string,
    private readonly options: Pick<PullOptions, "onProgress">,
  ) {
    this.label = `hf:${hub.name.repository}`;
  }

  has = (path: string) => this.files.has(path);
  paths = () => [...this.files.keys()];

  folderFor(paths: string[]): string {
    const contents = paths.map((path) => ({ ...this.files.get(path), localPath: undefined }));
    return join(this.home, digestOf(contents));
  }

  async fetch(paths: string[], folder: string, { quietly = false } = {}): Promise<void> {
    const missing = paths.find((path) => !this.has(path));
    const isPartial = [...this.files.values()].some((file) => file.localPath);
    if (missing)
      throw new Error(`${this.label} has no ${missing}${isPartial ? " in Hugging Face's cache" : ""}.`);
    for (const path of paths) {
      const onProgress = quietly ? undefined : this.options.onProgress;
      await download(this.hub, this.files.get(path) as HubFile, join(folder, path), onProgress);
    }
  }
}

/** Offline, or when the hub is away, Hugging Face's cache stands in for it. */
async function listFiles(hub: HubClient, onProgress: PullOptions["onProgress"]): Promise<HubFile[]> {
  const { offline, sharedCache } = hub.access;
  try {
    if (!offline) return await hub.files();
    throw new HubAway(`HF_HUB_OFFLINE is set, and hf:${hub.name.repository} is in no cache.`);
  } catch (error) {
    const files = error instanceof HubAway && sharedCache ? sharedFiles(sharedCache, hub.name) : [];
    if (files.length === 0) throw error;
    onProgress?.({ task: `Taking ${hub.name.repository} from Hugging Face's cache, without asking the hub` });
    return files;
  }
}

async function withSnapshot(
  name: HubName,
  home: string,
  options: Pick<PullOptions, "onProgress"> & { hub: HubAccess },
  work: (snapshot: Snapshot) => Promise<string>,
): Promise<string> {
  const hub = new HubClient(name, options.hub, options.onProgress);
  try {
    const files = new Map((await listFiles(hub, options.onProgress)).map((file) => [file.path, file]));
    return await work(new Snapshot(hub, files, home, options));
  } catch (error) {
    throw error instanceof NotImportable ? new NotImportable(`hf:${name.repository}`, error.reason) : error;
  } finally {
    await hub.close();
  }
}

async function pullCheckpoint(snapshot: Snapshot, entry: string, options: ImportOptions): Promise<string> {
  checkQuant(options.quant);
  const configs = [
    "config.json",
    ...[...Object.keys(SETTINGS_FILES), ...SENTENCE_FILES].filter(snapshot.has),
  ];
  const index = entry === INDEX_FILE ? [entry] : [];
  const description = [...configs, ...index, ...tokenizerFiles(snapshot.label, snapshot.has)];
  const folder = snapshot.folderFor([
    ...description,
    ...snapshot.paths().filter((path) => path.endsWith(".safetensors")),
  ]);
  const source = join(folder, "checkpoint");
  const path = join(folder, `${basename(options.name)}-${options.quant ?? "original"}.gguf`);
  if (existsSync(path)) return path;

  await snapshot.fetch(configs, source, { quietly: true });
  readConfigs(source);
  await snapshot.fetch(description, source, { quietly: true });
  await snapshot.fetch(weightFiles(source, entry), source);
  await cachedFile(path, (draft) => importCheckpoint(source, draft, options));
  await rm(source, { recursive: true });
  return path;
}

/** Gives the path of a GGUF file under `home`. The caller holds that folder's lock. */
export function pullModel(
  name: HubName,
  home: string,
  options: PullOptions & { hub: HubAccess },
): Promise<string> {
  return withSnapshot(name, home, options, async (snapshot) => {
    const models = ggufModels(snapshot.paths());
    const chosen = chooseGguf(models, name.quant);
    if (chosen) {
      const parts = partsOf(chosen);
      await snapshot.fetch(parts, snapshot.folderFor(parts));
      return join(snapshot.folderFor(parts), chosen);
    }
    const entry = weightsEntry(snapshot.paths());
    if (entry) return pullCheckpoint(snapshot, entry, { ...options, quant: name.quant });
    if (models.length > 0) throw noSuchGguf(snapshot.label, models, name.quant);
    if (snapshot.has(ADAPTER_FILES[0]))
      throw new Error(`${snapshot.label} is an adapter. Give it with --lora.`);
    throw new NotImportable(snapshot.label, "it has neither GGUF nor safetensors weights");
  });
}

/** Gives the path of a PEFT folder under `home`. */
export function pullAdapter(
  name: HubName,
  home: string,
  options: Pick<PullOptions, "onProgress"> & { hub: HubAccess },
): Promise<string> {
  return withSnapshot(name, home, options, async (snapshot) => {
    const folder = snapshot.folderFor([...ADAPTER_FILES]);
    await snapshot.fetch([...ADAPTER_FILES], folder);
    return folder;
  });
}
