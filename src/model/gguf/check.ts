// Checks that a GGUF file is a model, or an adapter that fits one. llama.cpp's own errors come later, and name no cause.
import type { GgufHeader } from "./reader.js";

export function checkModel(source: string, { metadata, shapes }: GgufHeader): void {
  const type = metadata.get("general.type");
  if (type === "adapter") throw new Error(`${source} is an adapter, not a model. Give it with --lora.`);
  if (type === "mmproj" || type === "imatrix") throw new Error(`${source} is an ${type} file, not a model.`);
  if (shapes.size === 0) throw new Error(`${source} holds no weights.`);
}

/** Whether B times A has the shape of the weight. Experts add a first dimension to all three. */
function fits(weight: number[], a: number[], b: number[], isEmbedding: boolean): boolean {
  const [outputs, inputs] = weight.slice(-2);
  const stack = weight.slice(0, -2);
  const rank = b.at(-1);
  const expected = isEmbedding
    ? [outputs, rank, inputs, rank]
    : [...stack, rank, inputs, ...stack, outputs, rank];
  return String([...a, ...b]) === String(expected);
}

export function checkAdapter(source: string, { metadata, shapes }: GgufHeader, base: GgufHeader): void {
  if (metadata.get("adapter.type") !== "lora") throw new Error(`${source} is not a LoRA adapter.`);
  const misfit = (reason: string) => new Error(`${source} was made for another model: ${reason}.`);
  const own = metadata.get("general.architecture");
  const wanted = base.metadata.get("general.architecture");
  if (own !== wanted) throw misfit(`it is for ${own}, and the model is ${wanted}`);

  const targets = new Set([...shapes.keys()].map((name) => name.replace(/\.lora_[ab]$/, "")));
  if (targets.size === 0) throw new Error(`${source} holds no weights.`);
  for (const target of targets) {
    const weight = base.shapes.get(target);
    const a = shapes.get(`${target}.lora_a`);
    const b = shapes.get(`${target}.lora_b`);
    if (!a || !b) throw new Error(`${source} changes ${target} by something other than two LoRA matrices.`);
    if (!weight) throw misfit(`it changes ${target}, which the model does not have`);
    if (!fits(weight, a, b, target === "token_embd.weight")) {
      throw misfit(
        `its matrices for ${target} are ${b.join("x")} and ${a.join("x")}, and the weight is ${weight.join("x")}`,
      );
    }
  }
}
