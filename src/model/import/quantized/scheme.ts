// Tells from a checkpoint's config how it is quantized, so that a refusal comes before any weights are downloaded.
import { existsSync } from "node:fs";
import { join } from "node:path";
import Type, { type Static, type TObject } from "typebox";
import { checkJson, readJson } from "../../checkpoint/json-file.js";
import type { Module } from "../../checkpoint/module.js";
import { NotImportable } from "../../checkpoint/refusal.js";
import type { Matrix } from "./matrix.js";
import { awqMatrix, byteMatrix, gptqMatrix, packedMatrix } from "./packings.js";

/** Before transformers knew them, AutoGPTQ and AutoAWQ kept their settings in files of their own. */
export const SETTINGS_FILES = { "quantize_config.json": "gptq", "quant_config.json": "awq" };

export interface Scheme {
  name: string;
  /** Takes a quantized module's tensors. Undefined for a module that is not quantized. */
  matrixOf(module: Module): Promise<Matrix | undefined>;
}

interface Settings {
  /** The fields that the schema names, checked. */
  read<Schema extends TObject>(schema: Schema): Static<Schema>;
  /** Refuses the checkpoint, as one that is quantized with `what`. */
  refuse(what: string): never;
}

const { Array: List, Boolean: Flag, Integer, Partial, Object: Fields, String: Text } = Type;
const orNull = <Schema extends Parameters<typeof Type.Optional>[0]>(schema: Schema) =>
  Type.Union([schema, Type.Null()]);

const Awq = Partial(
  Fields({
    ...{ bits: Integer(), w_bit: Integer(), group_size: Integer(), zero_point: Flag() },
    ...{ version: Text(), format: Text(), backend: Text() },
  }),
);

function awq({ read, refuse }: Settings): Scheme {
  const settings = read(Awq);
  const {
    bits = settings.w_bit ?? 4,
    version = settings.format ?? "gemm",
    group_size: groupSize = 0,
  } = settings;
  if (bits !== 4) refuse(`${bits}-bit AWQ`);
  if (version.toLowerCase() !== "gemm") refuse(`AWQ in its ${version} form, not GEMM`);
  if (settings.backend === "llm-awq") refuse("AWQ in llm-awq's form, not GEMM");
  if (settings.zero_point === false) refuse("AWQ with no zero points");
  return { name: "AWQ", matrixOf: (module) => awqMatrix(module, [groupSize]) };
}

const Gptq = Partial(
  Fields({
    ...{ bits: Integer(), group_size: Integer(), is_marlin_format: Flag() },
    ...{ checkpoint_format: Text(), format: Text(), pack_dtype: Text() },
  }),
);

function gptq({ read, refuse }: Settings): Scheme {
  const settings = read(Gptq);
  const { bits = 4, checkpoint_format = settings.format ?? "gptq", pack_dtype: word = "int32" } = settings;
  const form = settings.is_marlin_format ? "marlin" : checkpoint_format;
  if (bits !== 4 && bits !== 8) refuse(`${bits}-bit GPTQ`);
  if (form !== "gptq" && form !== "gptq_v2") refuse(`GPTQ in its ${form} form`);
  if (word !== "int32") refuse(`GPTQ packed in ${word}`);
  return {
    name: `${bits}-bit GPTQ`,
    matrixOf: (module) => gptqMatrix(module, [settings.group_size ?? 0], form === "gptq"),
  };
}

function fp8({ read }: Settings): Scheme {
  const { weight_block_size: block = [] } = read(Partial(Fields({ weight_block_size: List(Integer()) })));
  return { name: "FP8", matrixOf: (module) => byteMatrix(module, block) };
}

function smoothQuant({ read, refuse }: Settings): Scheme {
  const { quant_dtype: type = "int8" } = read(Partial(Fields({ quant_dtype: Text() })));
  if (!["int8", "float8_e4m3fn", "float8_e5m2"].includes(type)) refuse(`smooth_quant in ${type}`);
  return { name: `smooth_quant in ${type}`, matrixOf: (module) => byteMatrix(module, []) };
}

const Weights = Partial(
  Fields({
    ...{ num_bits: Integer(), type: Text(), group_size: orNull(Integer()) },
    block_structure: orNull(List(Integer())),
  }),
);
const Group = Partial(Fields({ format: orNull(Text()), weights: orNull(Weights) }));
const Compressed = Partial(
  Fields({
    format: Text(),
    config_groups: Type.Record(Text(), Group),
    sparsity_config: Partial(Fields({ format: Text() })),
    transform_config: Fields({}),
  }),
);
const COMPRESSED_FORMS = ["pack-quantized", "int-quantized", "float-quantized", "naive-quantized"];

function compressedTensors({ read, refuse }: Settings): Scheme {
  const {
    format,
    config_groups: groups = {},
    sparsity_config: sparsity,
    transform_config = {},
  } = read(Compressed);
  if ((sparsity?.format ?? "dense") !== "dense") refuse(`compressed-tensors' ${sparsity?.format}`);
  // These rotate activations as the model runs.
  if (Object.keys(transform_config).length > 0) refuse("compressed-tensors' transforms");
  const kinds = new Set<string>();
  const sizes: number[] = [];
  for (const { format: ownFormat, weights } of Object.values(groups)) {
    if (!weights) continue;
    const { num_bits: bits = 8, type = "int" } = weights;
    const form = ownFormat ?? String(format);
    if (!COMPRESSED_FORMS.includes(form)) refuse(`compressed-tensors' ${form}`);
    if (bits !== 8 && (bits !== 4 || type !== "int")) refuse(`compressed-tensors' ${type}${bits}`);
    kinds.add(`${type}${bits}`);
    sizes.push(weights.group_size ?? 0, ...(weights.block_structure ?? []));
  }
  return {
    name: `compressed-tensors (${[...kinds].join(", ") || "no quantized weights"})`,
    matrixOf: async (module) => (await packedMatrix(module, sizes)) ?? byteMatrix(module, sizes),
  };
}

/** Its tensors are not a module's `weight`, and their names tell them: see mxfp4.ts. */
const mxfp4 = (): Scheme => ({ name: "MXFP4", matrixOf: async () => undefined });

const METHODS = new Map(
  Object.entries({
    awq,
    gptq,
    fp8,
    mxfp4,
    "compressed-tensors": compressedTensors,
    smooth_quant: smoothQuant,
  }),
);

const Method = Partial(Fields({ quant_method: Text() }));
const Config = Partial(Fields({ quantization_config: Method, compression_config: Method }));

function findSettings(folder: string) {
  const source = join(folder, "config.json");
  const { quantization_config, compression_config } = readJson(source, Config);
  const fields = quantization_config ?? compression_config;
  if (fields) return { source, fields, method: fields.quant_method ?? "" };
  for (const [name, method] of Object.entries(SETTINGS_FILES)) {
    const source = join(folder, name);
    if (!existsSync(source)) continue;
    const fields = readJson(source, Method);
    return { source, fields, method: fields.quant_method ?? method };
  }
  return undefined;
}

/** Undefined for a checkpoint that is not quantized. */
export function readScheme(folder: string): Scheme | undefined {
  const found = findSettings(folder);
  if (!found) return undefined;
  const refuse = (what: string) => {
    throw new NotImportable(
      folder,
      `it is already quantized, with ${what}; its unquantized original may import`,
    );
  };
  const read: Settings["read"] = (schema) => checkJson(found.source, found.fields, schema);
  return (
    METHODS.get(found.method.toLowerCase())?.({ read, refuse }) ??
    refuse(found.method ? JSON.stringify(found.method) : "an unnamed method")
  );
}
