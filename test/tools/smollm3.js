// SmolLM3's template as it is published. llama.cpp's copy is an edit that has no tools and no date.
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { HubClient } from "../../dist/model/hub/client.js";
import { download } from "../../dist/model/hub/download.js";
import { hubAccess } from "../../dist/model/hub/environment.js";
import { parseHubName } from "../../dist/model/hub/name.js";
import { makeOnce } from "../../dist/system/build-step.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";

export async function smolLm3Template() {
  const path = join(defaultCacheDir(), "test-checkpoints", "SmolLM3-3B.jinja");
  await makeOnce(path, async () => {
    const hub = new HubClient(parseHubName("hf:HuggingFaceTB/SmolLM3-3B"), hubAccess());
    const file = (await hub.files()).find((each) => each.path === "chat_template.jinja");
    await download(hub, file, path);
    await hub.close();
  });
  return readFile(path, "utf8");
}
