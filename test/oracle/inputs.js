// Makes the generated models, and prints where they are. The oracle gives transformers the very same files.
import { ENCODER_FOLDERS } from "../support/encoders.js";
import { realCheckpoint, slidingWindowModel } from "../support/models.js";
import { ADAPTERS, CHECKPOINTS, checkpoint, peftAdapter } from "../support/models-checkpoints.js";
import { RECIPES, RECIPES_FOR_EXPERTS } from "../support/models-quantized.js";

const paths = { checkpoints: {}, adapters: {}, encoders: {}, slidingWindow: await slidingWindowModel() };
for (const name of Object.keys(CHECKPOINTS)) paths.checkpoints[name] = await checkpoint(name);
for (const name of Object.keys(ADAPTERS)) paths.adapters[name] = await peftAdapter(name);
for (const [name, folderOf] of Object.entries(ENCODER_FOLDERS)) paths.encoders[name] = await folderOf();
const quantized = { smollm2: await realCheckpoint(), recipes: RECIPES, forExperts: RECIPES_FOR_EXPERTS };
console.log(JSON.stringify({ ...paths, quantized }));
