// Finds a checkpoint's family, and reads from its configs all that its import will be. No weights are needed.
import { join } from "node:path";
import Type from "typebox";
import { checkJson, readJsonWithNulls } from "../checkpoint/json-file.js";
import { NotImportable } from "../checkpoint/refusal.js";
import { ModelConfig, textFields } from "./config.js";
import { FAMILIES } from "./families/all.js";
import type { Description, Family } from "./family.js";
import { type Layout, textModuleName } from "./layout.js";
import { GENERATOR, readSentenceSettings } from "./sentence-transformers/settings.js";

export interface Blueprint extends Description {
  architecture: string;
  layout: Layout;
  /** The name that the layout knows a stored module by. Undefined for a module that nothing uses. */
  moduleName(stored: string): string | undefined;
}

export function moduleNameIn(family: Family, stored: string): string | undefined {
  const name = textModuleName(stored);
  return name !== undefined && family.moduleName ? family.moduleName(name) : name;
}

function familyOf(folder: string, type: string): Family {
  const family = FAMILIES.find(({ modelTypes }) => Object.hasOwn(modelTypes, type));
  if (family) return family;
  const known = FAMILIES.flatMap(({ modelTypes }) => Object.keys(modelTypes)).filter(
    (name) => !name.endsWith("_text"),
  );
  throw new NotImportable(
    folder,
    `its architecture is ${JSON.stringify(type)}, not one of ${known.sort().join(", ")}`,
  );
}

export function readBlueprint(folder: string): Blueprint {
  const path = join(folder, "config.json");
  const file = readJsonWithNulls(path);
  const { model_type: type } = checkJson(path, file, Type.Object({ model_type: Type.String() }));
  const family = familyOf(folder, type);
  const sentence =
    family.kind === "encoder-decoder" ? GENERATOR : readSentenceSettings(folder, family.kind === "encoder");
  const fields = { ...family.modelTypes[type], ...textFields(file as Record<string, unknown>) };
  const description = family.describe(new ModelConfig(path, type, fields, sentence));
  const keys: Description["keys"] = {
    ...description.keys,
    context_length: Math.min(
      description.keys.context_length,
      sentence.longestInput,
      Number(description.metadata?.["plateau.sliding_window"] ?? Infinity),
    ),
    pooling_type: sentence.poolingType,
  };
  const layout = family.layout((key) => Number(keys[key]));
  const mayLackHead = family.kind === undefined && sentence.poolingType !== undefined;
  return {
    ...description,
    architecture: family.architecture,
    keys,
    metadata: { ...description.metadata, ...sentence.metadata },
    layout,
    // An embedding model is saved without its head, and so without the "model." that sets the rest apart.
    moduleName(stored) {
      const name = moduleNameIn(family, stored);
      if (name === undefined || !mayLackHead || /^(model|lm_head)\b/.test(name)) return name;
      return `model.${name}`;
    },
  };
}
