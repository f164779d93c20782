// Imports of quantized checkpoints, kept between runs. Packing and importing SmolLM2 takes six seconds a scheme, and
// gives the same bytes until the packers or the importer change.
import { readdirSync, readFileSync } from "node:fs";
import { mkdir, rename, rm, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { removeEntries } from "../../dist/model/hub/cache.js";
import { prepareModel } from "../../dist/model/prepare.js";
import { makeOnce } from "../../dist/system/build-step.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";
import { generatorDigest } from "../support/models.js";
import { configOf, quantizeFolder, RECIPES } from "../support/models-quantized.js";

const IMPORTER = join(import.meta.dirname, "../../dist/model");

function codeDigest() {
  const importer = readdirSync(IMPORTER, { recursive: true })
    .filter((name) => name.endsWith(".js"))
    .map((name) => join(IMPORTER, name));
  const code = [import.meta.filename, ...importer.sort()].map((path) => readFileSync(path, "utf8"));
  return generatorDigest([code, Object.keys(RECIPES).map(configOf)]);
}

const HOME = join(defaultCacheDir(), "test-imports", codeDigest());

/** Gives the GGUF file's `path`, the `digest` of the packed tensors, and the last thing that the import `said`. */
export async function packAndImport(source, recipeName, scratch) {
  const folder = join(scratch, "checkpoint");
  const digest = await quantizeFolder(source, folder, recipeName);
  const tasks = [];
  const { path } = await prepareModel(folder, {
    cacheDir: scratch,
    onProgress: ({ task }) => tasks.push(task),
  });
  return { folder, path, digest, said: tasks.at(-1) };
}

/** The same, with no `folder`. The imports of any other version of the code are removed, since they take 2 GB. */
export async function keptImport(source, recipeName) {
  const path = join(HOME, `${basename(source)} in ${recipeName}.gguf`);
  await makeOnce(path, async () => {
    await removeEntries(dirname(HOME), (name) => name !== basename(HOME));
    const scratch = `${path}.draft`;
    await rm(scratch, { recursive: true, force: true });
    await mkdir(scratch);
    const { path: made, digest, said } = await packAndImport(source, recipeName, scratch);
    await writeFile(`${path}.json`, JSON.stringify({ digest, said }));
    await rename(made, path);
    await rm(scratch, { recursive: true });
  });
  return { path, ...JSON.parse(readFileSync(`${path}.json`, "utf8")) };
}
