// The options of an engine whose generated model thinks and calls tools, by Qwen3.5's template.
import { generatedModel } from "../support/models.js";
import { templateSource } from "../tools/templates.js";

const CONTEXT = 4096;

export async function thinker() {
  const chatTemplate = await templateSource("Qwen3.5-4B");
  const model = await generatedModel({
    name: "thinker",
    vocabulary: "thinking",
    context: CONTEXT,
    chatTemplate,
  });
  return { model, context: CONTEXT, kvTokens: CONTEXT };
}
