// Quantizes checkpoints as their makers' tools would. test/oracle/makers.py runs those tools on the same weights,
// and a digest shows that the two agree to the byte. So the tests need neither PyTorch nor stored weights.
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { readFloats, readSafetensors } from "../../dist/model/checkpoint/safetensors.js";
import { toHalf } from "../../dist/model/gguf/floats.js";
import { bytesOf } from "../../dist/model/gguf/format.js";
import { writeFolder } from "./models-checkpoints.js";
import { PACKERS } from "./models-packers.js";
import { encodeSafetensors } from "./models-safetensors.js";

/** More rows than any matrix has. */
const WHOLE = 2 ** 30;
const compressed = (form, fields) => ({ maker: "compressed-tensors", form, bits: 8, ...fields });

/**
 * `group` is the columns that share a scale, and `blockRows` the rows: by default all columns of one row.
 * `zeros` makes the codes asymmetric, and `float` makes them FP8. `type` is what the import should store.
 */
export const RECIPES = {
  AWQ: { maker: "AutoAWQ", bits: 4, group: 32, zeros: true, type: "Q4_1" },
  "GPTQ, 4 bits": { maker: "AutoGPTQ", bits: 4, group: 64, type: "Q4_0" },
  "GPTQ, act-order": { maker: "AutoGPTQ", bits: 4, group: 32, actOrder: true, type: "Q8_0" },
  "GPTQ, 8 bits": { maker: "AutoGPTQ", bits: 8, type: "Q8_0" },
  "GPTQ, asymmetric": { maker: "GPTQModel", form: "gptq", bits: 4, group: 64, zeros: true, type: "Q4_1" },
  "GPTQ v2, 8 bits": { maker: "GPTQModel", form: "gptq_v2", bits: 8, group: 64, zeros: true, type: "Q8_0" },
  "FP8 by tensor": { maker: "transformers", bits: 8, float: true, blockRows: WHOLE, type: "Q8_0" },
  "FP8 by block": { maker: "transformers", bits: 8, float: true, blockRows: 32, group: 32, type: "Q8_0" },
  W4A16: compressed("pack-quantized", { bits: 4, group: 64, type: "Q4_0" }),
  "W4A16, asymmetric": compressed("pack-quantized", { bits: 4, group: 32, zeros: true, type: "Q4_1" }),
  W8A8: compressed("int-quantized", { type: "Q8_0" }),
  "FP8 by channel": compressed("float-quantized", { float: true, type: "Q8_0" }),
  "FP8 by uneven block": compressed("float-quantized", {
    float: true,
    blockRows: 128,
    group: 128,
    type: "Q8_0",
  }),
  "smooth_quant, FP8": { maker: "lmdeploy", bits: 8, float: true, type: "Q8_0" },
  "smooth_quant, int8": { maker: "lmdeploy", bits: 8, type: "Q8_0" },
};
export const RECIPES_FOR_EXPERTS = ["AWQ", "GPTQ, act-order", "FP8 by block", "W4A16, asymmetric"];

/** The quantization_config that the recipe's maker wrote. */
export function configOf(recipeName) {
  const { smollm2 } = JSON.parse(readFileSync(new URL("../expected/quantized.json", import.meta.url)));
  return smollm2.schemes.find(({ name }) => name === recipeName).config;
}

/** Of tensors by name, each with its dtype, shape and bytes. */
export function digestOf(tensors) {
  const hash = createHash("sha256");
  for (const name of Object.keys(tensors).sort()) {
    const { dtype, shape, bytes } = tensors[name];
    hash.update(`${name} ${dtype} ${shape}`).update(bytes);
  }
  return hash.digest("hex");
}

/** The tensors that stand for one matrix, with `prefix` before their names. */
export function packMatrix(recipe, prefix, weights, size) {
  const parts = Object.entries(PACKERS[recipe.maker](recipe, weights, size)).map(
    ([part, [dtype, shape, values]]) => {
      const bytes = bytesOf(dtype === "F16" ? Uint16Array.from(values, toHalf) : values);
      return [prefix + part, { dtype, shape, bytes }];
    },
  );
  return Object.fromEntries(parts);
}

/**
 * Writes the checkpoint in `source` into `target`, quantized. Gives the digest of the tensors that the packing made.
 * `edit` may change the tensors before they are written.
 */
export async function quantizeFolder(source, target, recipeName, edit = () => {}) {
  const recipe = RECIPES[recipeName];
  const [files, kept, packed] = [{}, {}, {}];
  for (const file of readdirSync(source)) {
    if (!file.includes(".safetensors")) files[file] = readFileSync(join(source, file));
    if (!file.endsWith(".safetensors")) continue;
    for (const [name, tensor] of await readSafetensors(join(source, file))) {
      if (!/(_proj|\.w\d)\.weight$/.test(name)) {
        kept[name] = { ...tensor, bytes: await tensor.read() };
        continue;
      }
      const prefix = name.replace(/weight$/, "");
      Object.assign(packed, packMatrix(recipe, prefix, await readFloats(tensor), tensor.shape));
    }
  }
  const tensors = { ...packed, ...kept };
  edit(tensors);
  await writeFolder(target, {
    ...files,
    "config.json": { ...JSON.parse(files["config.json"]), quantization_config: configOf(recipeName) },
    "model.safetensors": encodeSafetensors(tensors),
  });
  return digestOf(packed);
}
