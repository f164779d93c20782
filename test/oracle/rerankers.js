// Writes the checkpoints of rerankers.py into the folder that is given, each under its name.
import { join } from "node:path";
import { writeFolder } from "../support/models-checkpoints.js";
import { DECODER_RERANKERS, qwenEmbedderFiles } from "../support/rerankers.js";

for (const [name, filesOf] of Object.entries({
  ...DECODER_RERANKERS,
  "Qwen3-Embedding-tiny": qwenEmbedderFiles,
}))
  await writeFolder(join(process.argv[2], name), await filesOf());
