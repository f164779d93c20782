// Lists the tensors of safetensors files, and reads each one in pieces when it is asked for.
import { existsSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import Type from "typebox";
import { tensorBytes } from "../gguf/format.js";
import type { TensorData } from "../gguf/writer.js";
import { LFS_POINTER, parseJson, readJson } from "./json-file.js";
import { NotImportable } from "./refusal.js";

export const WEIGHTS_FILE = "model.safetensors";
export const INDEX_FILE = "model.safetensors.index.json";

const FLOAT_TYPES = ["F32", "F16", "BF16"] as const;
const MAX_HEADER_BYTES = 100_000_000;
const PIECE_BYTES = 2 ** 20;

export type FloatType = (typeof FLOAT_TYPES)[number];

export interface StoredTensor extends TensorData<FloatType> {
  /** Every piece but the last has exactly this size. */
  pieces(pieceBytes?: number): AsyncIterable<Uint8Array>;
}

const Count = Type.Integer({ minimum: 0 });
const Header = Type.Record(
  Type.String({ pattern: "^(?!__metadata__$)" }),
  Type.Object({
    dtype: Type.String(),
    shape: Type.Array(Count, { maxItems: 4 }),
    data_offsets: Type.Tuple([Count, Count]),
  }),
);
const Index = Type.Object({
  weight_map: Type.Record(Type.String(), Type.String({ pattern: "^[^/\\\\]+\\.safetensors$" })),
});

async function* readRange(path: string, start: number, end: number, pieceBytes: number) {
  const file = await open(path);
  try {
    for (let at = start; at < end; at += pieceBytes) {
      const piece = Buffer.alloc(Math.min(pieceBytes, end - at));
      const { bytesRead } = await file.read(piece, 0, piece.length, at);
      if (bytesRead < piece.length) throw new Error(`${path} changed while it was being read.`);
      yield piece;
    }
  } finally {
    await file.close();
  }
}

async function readHeader(path: string) {
  if (!existsSync(path)) throw new Error(`${path} is missing.`);
  const file = await open(path);
  try {
    const { size } = await file.stat();
    const need = (bytes: number) => {
      if (bytes <= size) return;
      throw new Error(
        `${path} is truncated: it has ${size} bytes and needs at least ${bytes}. Download it again.`,
      );
    };
    const { buffer: opening } = await file.read(Buffer.alloc(LFS_POINTER.length), 0, LFS_POINTER.length, 0);
    if (opening.toString() === LFS_POINTER)
      throw new Error(`${path} is a Git LFS pointer. Run \`git lfs pull\`.`);
    const headerBytes = Number(opening.readBigUInt64LE());
    if (headerBytes > MAX_HEADER_BYTES) throw new Error(`${path} is not a safetensors file.`);
    need(8 + headerBytes);
    const { buffer: text } = await file.read(Buffer.alloc(headerBytes), 0, headerBytes, 8);
    const entries = Object.entries(parseJson(path, text.toString(), Header)).filter(
      ([name]) => name !== "__metadata__",
    );
    need(8 + headerBytes + entries.reduce((end, [, entry]) => Math.max(end, entry.data_offsets[1]), 0));
    return { entries, dataStart: 8 + headerBytes };
  } finally {
    await file.close();
  }
}

export async function readSafetensors(path: string): Promise<Map<string, StoredTensor>> {
  const { entries, dataStart } = await readHeader(path);
  const tensors = new Map<string, StoredTensor>();
  for (const [name, { dtype, shape, data_offsets: offsets }] of entries) {
    const type = FLOAT_TYPES.find((candidate) => candidate === dtype);
    if (!type)
      throw new NotImportable(path, `${name} is ${dtype}, and only F32, F16 and BF16 weights are read`);
    const [start, end] = offsets;
    if (end - start !== tensorBytes({ type, shape })) {
      throw new Error(`${path} is damaged: the data of ${name} does not match its shape.`);
    }
    const pieces = (pieceBytes = PIECE_BYTES) =>
      readRange(path, dataStart + start, dataStart + end, pieceBytes);
    tensors.set(name, { type, shape, pieces });
  }
  return tensors;
}

/** The names of the files that hold a checkpoint's weights. */
export function weightFiles(folder: string): string[] {
  const index = join(folder, INDEX_FILE);
  if (existsSync(join(folder, WEIGHTS_FILE)) || !existsSync(index)) return [WEIGHTS_FILE];
  return [...new Set(Object.values(readJson(index, Index).weight_map))].sort();
}
