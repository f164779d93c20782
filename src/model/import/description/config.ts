// A checkpoint's config.json, as its family reads it: the text model's fields, over transformers' defaults.
import { isDeepStrictEqual } from "node:util";
import type { Static, TSchema } from "typebox";
import { checkJson } from "../../checkpoint/json-file.js";
import { NotImportable } from "../../checkpoint/refusal.js";
import type { SentenceSettings } from "../sentence-transformers/settings.js";

export class ModelConfig {
  /** A null among `fields` stands for Python's None, so a default does not replace it. */
  constructor(
    readonly path: string,
    /** The `model_type` at the top of the file. */
    readonly type: string,
    private readonly fields: Record<string, unknown>,
    readonly sentence: SentenceSettings,
  ) {}

  /** The fields that the schema names, checked. One that is null reads as missing. */
  read<Schema extends TSchema>(schema: Schema): Static<Schema> {
    return checkJson(this.path, this.fields, schema);
  }

  /** With these values for the fields that it lacks. This also gives a field its usual name. */
  withDefaults(defaults: object): ModelConfig {
    return new ModelConfig(this.path, this.type, { ...defaults, ...this.fields }, this.sentence);
  }

  /** With these values in place of its own. */
  with(fields: object): ModelConfig {
    return new ModelConfig(this.path, this.type, { ...this.fields, ...fields }, this.sentence);
  }

  refuse(reason: string): never {
    throw new NotImportable(this.path, reason);
  }

  /** For settings that llama.cpp has built in: refuses a config that gives one of them another value. */
  allowOnly(values: Record<string, unknown>): void {
    for (const [name, allowed] of Object.entries(values)) {
      const value = this.fields[name] ?? allowed;
      if (!isDeepStrictEqual(value, allowed))
        this.refuse(`its ${name} is ${JSON.stringify(value)}, not ${JSON.stringify(allowed)}`);
    }
  }
}

/** A model that also takes images or sound keeps these in `text_config`, but says at the top whether its head is tied. */
export function textFields(file: Record<string, unknown>): Record<string, unknown> {
  const { text_config: text, tie_word_embeddings: tiesHead } = file;
  if (typeof text !== "object" || text === null) return file;
  return { ...text, ...(tiesHead !== undefined && { tie_word_embeddings: tiesHead }) };
}
