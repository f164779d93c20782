// Brings a repository's model into its cache folder: a GGUF as it is, or a checkpoint by import.
import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { basename, join } from "node:path";
import { checkQuant, chooseGguf, ggufModels, noSuchGguf } from "../gguf/quant.js";
import { partsOf } from "../gguf/split.js";
import { ADAPTER_FILES } from "../import/adapter.js";
import { DESCRIPTION_FILES, type ImportOptions, importCheckpoint, readFamily } from "../import/checkpoint.js";
import { NotImportable } from "../import/refusal.js";
import { INDEX_FILE, WEIGHTS_FILE, weightFiles } from "../import/safetensors.js";
import { cachedFile, digestOf } from "./cache.js";
import { type HubAccess, HubClient, type HubFile } from "./client.js";
import { download } from "./download.js";
import type { HubName } from "./name.js";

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
    return join(this.home, digestOf(paths.map((path) => this.files.get(path))));
  }

  async fetch(paths: string[], folder: string, { quietly = false } = {}): Promise<void> {
    const missing = paths.find((path) => !this.has(path));
    if (missing) throw new Error(`${this.label} has no ${missing}.`);
    for (const path of paths) {
      const onProgress = quietly ? undefined : this.options.onProgress;
      await download(this.hub, this.files.get(path) as HubFile, join(folder, path), onProgress);
    }
  }
}

async function withSnapshot(
  name: HubName,
  home: string,
  options: Pick<PullOptions, "onProgress"> & { hub: HubAccess },
  work: (snapshot: Snapshot) => Promise<string>,
): Promise<string> {
  const hub = new HubClient(name, options.hub);
  try {
    const files = new Map((await hub.files()).map((file) => [file.path, file]));
    return await work(new Snapshot(hub, files, home, options));
  } catch (error) {
    throw error instanceof NotImportable ? new NotImportable(`hf:${name.repository}`, error.reason) : error;
  } finally {
    await hub.close();
  }
}

async function pullCheckpoint(snapshot: Snapshot, options: ImportOptions): Promise<string> {
  checkQuant(options.quant);
  // Some repositories hold the same weights twice: whole, and in shards.
  const description = DESCRIPTION_FILES.filter(snapshot.has).filter(
    (path) => path !== INDEX_FILE || !snapshot.has(WEIGHTS_FILE),
  );
  const folder = snapshot.folderFor([
    ...description,
    ...snapshot.paths().filter((path) => path.endsWith(".safetensors")),
  ]);
  const source = join(folder, "checkpoint");
  const path = join(folder, `${basename(options.name)}-${options.quant ?? "original"}.gguf`);
  if (existsSync(path)) return path;

  await snapshot.fetch(["config.json"], source, { quietly: true });
  readFamily(source);
  if (!snapshot.has("tokenizer.json")) throw new NotImportable(source, "it has no tokenizer.json");
  await snapshot.fetch(description, source, { quietly: true });
  await snapshot.fetch(weightFiles(source), source);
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
    if (snapshot.has(WEIGHTS_FILE) || snapshot.has(INDEX_FILE)) {
      return pullCheckpoint(snapshot, { ...options, quant: name.quant });
    }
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
