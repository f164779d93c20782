// Gives a decoder's import the head that makes it a reranker.
// Its score is a dot product of the head and the last norm's output, so the head is multiplied into that norm's weights.
// The model then runs as any embedder does, and the values of its vector add up to the score. llama.cpp has a place for
// such a head in few architectures, and would quantize it.
import { readModules } from "../checkpoint/module.js";
import { NotImportable } from "../checkpoint/refusal.js";
import { floatTensor } from "../checkpoint/safetensors.js";
import { type FloatType, floatsOf } from "../gguf/floats.js";
import { bytesOf } from "../gguf/format.js";
import { type TensorData, wholeOf } from "../gguf/writer.js";
import type { Blueprint } from "./blueprint.js";
import { Arrangement } from "./description/layout.js";
import { rowRange } from "./description/rearrange.js";
import { type RerankerConfig, rerankerKeys, type ScoreHead } from "./sentence-transformers/reranker.js";
import { readTokenizer } from "./tokenizer/tokenizer.js";

async function valuesOf(tensor: TensorData): Promise<Float32Array> {
  return floatsOf(await wholeOf(tensor.pieces()), tensor.type as FloatType);
}

async function scoreRow(folder: string, width: number): Promise<Float32Array> {
  const score = (await readModules(folder)).find(({ name }) => name === "score");
  if (!score) throw new Error(`${folder} is incomplete: it has no score.weight.`);
  if (score.has("bias")) throw new NotImportable(folder, "its score head has a bias");
  return valuesOf(floatTensor(score.take("weight", undefined, [1, width])));
}

/** The output matrix's row for `yes`, less that for `no`. They are read as stored, before any quantizing. */
async function tokenRows(folder: string, blueprint: Blueprint, { yes, no }: Exclude<ScoreHead, "score">) {
  const modules = await readModules(folder);
  const arrangement = new Arrangement(folder, blueprint.layout);
  const moduleAt = (place: string) =>
    modules.find(
      ({ name }) => arrangement.placesOf(blueprint.moduleName(name) ?? "", "weight")?.[0]?.to === place,
    );
  const output =
    moduleAt("output.weight") ?? (blueprint.tiesHead ? moduleAt("token_embd.weight") : undefined);
  if (!output) throw new Error(`${folder} is incomplete: it has no lm_head.weight.`);
  const matrix = floatTensor(output.take("weight"));
  const [size = 0] = matrix.shape;
  const tokens = readTokenizer(folder, size)["tokenizer.ggml.tokens"] as string[];

  function rowOf(token: number | string): Promise<Float32Array> {
    const id = typeof token === "string" ? tokens.indexOf(token) : token;
    if (id < 0 || id >= size)
      throw new Error(`${folder} scores by the token ${JSON.stringify(token)}, which it does not have.`);
    return valuesOf(rowRange(matrix, id, 1));
  }
  const [added, subtracted] = [await rowOf(yes), no === undefined ? [] : await rowOf(no)];
  // Granite divides its logits by this.
  const { f32: scale = 1 } = (blueprint.keys.logit_scale ?? {}) as { f32?: number };
  return added.map((value, at) => (value - (subtracted[at] ?? 0)) / scale);
}

export function asReranker(folder: string, blueprint: Blueprint, config: RerankerConfig): Blueprint {
  const { head } = config;
  if (head !== "score" && blueprint.keys.final_logit_softcapping)
    throw new NotImportable(folder, "it reranks by logits that its final_logit_softcapping bends");
  return {
    ...blueprint,
    keysFor: (tokenizer) => rerankerKeys(folder, config, tokenizer["tokenizer.chat_template"]?.toString()),
    moduleName: (stored) => (stored === "score" ? undefined : blueprint.moduleName(stored)),
    finish(tensors) {
      blueprint.finish?.(tensors);
      tensors.delete("output.weight");
      // LFM2's last norm has the second name.
      const name = tensors.has("output_norm.weight") ? "output_norm.weight" : "token_embd_norm.weight";
      const norm = tensors.get(name) as TensorData;
      async function* pieces() {
        const weights = await valuesOf(norm);
        const factors = await (head === "score"
          ? scoreRow(folder, weights.length)
          : tokenRows(folder, blueprint, head));
        yield bytesOf(weights.map((weight, at) => weight * (factors[at] as number)));
      }
      tensors.set(name, { ...norm, pieces });
    },
  };
}
