// Generated checkpoints, quantized as their makers' tools do it, and then imported.
import { prepareModel } from "../../dist/model/prepare.js";
import { CHECKPOINTS, checkpointFiles, writeFolder } from "../support/models-checkpoints.js";
import { quantizeFolder } from "../support/models-quantized.js";
import { scratchFolder } from "./scratch.js";

/** The GGUF file of a generated checkpoint, with these changes to its config, in this scheme. */
export async function importQuantized(name, scheme, { tokenizer, ...config } = {}) {
  const files = await checkpointFiles(name, {
    tokenizer,
    config: { ...CHECKPOINTS[name].config, ...config },
  });
  const folder = scratchFolder();
  await quantizeFolder(await writeFolder(scratchFolder(), files), folder, scheme);
  return (await prepareModel(folder, { cacheDir: scratchFolder() })).path;
}
