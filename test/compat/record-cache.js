// Has a release pull and import models from a hub on loopback, and saves its model cache without the weights.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { givenTo, hubContent, REPOSITORIES } from "./scenario.js";
import { filesUnder, fixturePath, writeWithFolders } from "./snapshot.js";

/** A null stands for the tests' tiny model. An import keeps its header and its length. */
function withoutWeights(release, path) {
  const content = readFileSync(path);
  if (!path.endsWith(".gguf")) return String(content);
  if (path.endsWith("tiny-F32.gguf")) return null;
  // The header ends with the last tensor's name, rank, shape, type and offset.
  const [name, shape] = [...release.readGguf(path).shapes].at(-1);
  const header = content.subarray(0, content.lastIndexOf(name) + name.length + 4 + 8 * shape.length + 4 + 8);
  return { header: header.toString("base64"), bytes: content.length };
}

export async function recordModelCache(release, folder) {
  for (const repository of givenTo(release, REPOSITORIES)) {
    const hub = await release.startHub(await hubContent(repository, release));
    const env = { HF_ENDPOINT: hub.url, HF_TOKEN: "" };
    const pull = release.plateau(["pull", `hf:${repository.name}`, "--cache-dir", folder], { env });
    assert.equal(await pull.exited.finally(hub.close), 0, pull.output());
  }
  const files = filesUnder(folder).map((name) => [name, withoutWeights(release, join(folder, name))]);
  const json = JSON.stringify(Object.fromEntries(files), null, 2);
  writeWithFolders(fixturePath(release, "model-cache.json"), `${json}\n`);
}
