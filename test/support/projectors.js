// Projectors of kinds that Plateau does not import, as GGUF repositories publish them. They have the width of a `seeingModel`.
import { readFileSync } from "node:fs";
import { rename } from "node:fs/promises";
import { join } from "node:path";
import { randomTensors } from "../../dist/check/models/weights.js";
import { quantize } from "../../dist/engine/quantize.js";
import { writeGguf } from "../../dist/model/gguf/writer.js";
import { cachedFile } from "../../dist/model/hub/cache.js";
import { prepareModel } from "../../dist/model/prepare.js";
import { makeOnce } from "../../dist/system/build-step.js";
import { defaultCacheDir } from "../../dist/system/cache-dir.js";
import { generatorDigest } from "./models.js";
import { writeFolder } from "./models-checkpoints.js";
import { seeingFiles } from "./seeing-models.js";

const [DECODER_WIDTH, LAYERS, HEADS, PATCH, IMAGE_SIDE] = [128, 2, 4, 16, 128];
/** No multiple of 32, like SigLIP's 4,304. */
const INNER = 112;
const NEAR_ONE = { mean: 1, deviation: 0.1 };
const MERGES_FOUR = { "clip.vision.projector.scale_factor": 2 };

const biased = (name, shape, spread) => [
  [`${name}.weight`, shape, spread],
  [`${name}.bias`, [shape[0]]],
];
const patches = (name, width) => [name, [width, 3, PATCH, PATCH], { deviation: 0.03 }];
const positions = (width) => ["v.position_embd.weight", [(IMAGE_SIDE / PATCH) ** 2, width]];

/** Each has the head size of its published models. */
const KINDS = {
  /** SigLIP, with one size of image. */
  janus_pro: {
    headSize: 72,
    rows: (width) => [
      positions(width),
      ...biased("mm.0", [INNER, width]),
      ...biased("mm.1", [DECODER_WIDTH, INNER]),
    ],
  },
  /** Its image tokens see ahead. */
  gemma3: {
    headSize: 72,
    rows: (width) => [
      positions(width),
      ["mm.input_projection.weight", [width, DECODER_WIDTH]],
      ["mm.soft_emb_norm.weight", [width]],
    ],
  },
  /** Every other layer attends within windows, by a mask. It enlarges a small image to 64 tokens, as Qwen3.5 does. */
  "qwen2.5vl_merger": {
    headSize: 80,
    isGated: true,
    keys: {
      "clip.vision.n_wa_pattern": 2,
      "clip.vision.image_min_pixels": 64 * 32 * 32,
      "clip.vision.image_max_pixels": 256 * 32 * 32,
    },
    rows: (width) => [
      patches("v.patch_embd.weight.1", width),
      ...biased("mm.0", [INNER, 4 * width]),
      ...biased("mm.2", [DECODER_WIDTH, INNER]),
    ],
  },
  /** A token ends each row of the image. */
  pixtral: {
    headSize: 64,
    isGated: true,
    rows: (width) => [
      ["v.token_embd.img_break", [DECODER_WIDTH]],
      ...biased("mm.1", [INNER, width]),
      ...biased("mm.2", [DECODER_WIDTH, INNER]),
    ],
  },
  /** Up to 12 tiles of 256 tokens and an overview, which is over the default limit. It has no setting for fewer. */
  internvl: {
    headSize: 64,
    keys: { ...MERGES_FOUR, "clip.vision.image_size": 32 * PATCH },
    rows: (width) => [
      ["v.class_embd", [width]],
      ["v.position_embd.weight", [32 * 32 + 1, width]],
      ...biased("mm.model.mlp.0", [4 * width], NEAR_ONE),
      ...biased("mm.model.mlp.1", [INNER, 4 * width]),
      ...biased("mm.model.mlp.3", [DECODER_WIDTH, INNER]),
    ],
  },
  /** Up to 10 tiles of 256 tokens. Only the overview, which is all of a small image, can be scaled down. */
  lfm2: {
    headSize: 72,
    keys: MERGES_FOUR,
    rows: (width) => [
      positions(width),
      ...biased("mm.1", [INNER, 4 * width]),
      ...biased("mm.2", [DECODER_WIDTH, INNER]),
    ],
  },
  /** MiniCPM-V. A tile is 64 tokens, but its pixels depend on the image's shape. */
  resampler: {
    headSize: 72,
    keys: { "clip.minicpmv_query_num": 64, "clip.vision.image_size": 32 * PATCH },
    rows: (width) => [
      ["v.position_embd.weight", [70 * 70, width]],
      ...["pos_embed_k", "query"].map((name) => [`resampler.${name}`, [64, DECODER_WIDTH]]),
      ["resampler.kv.weight", [DECODER_WIDTH, width]],
      ["resampler.proj.weight", [DECODER_WIDTH, DECODER_WIDTH]],
      ...["q", "k", "v", "out"].flatMap((part) =>
        biased(`resampler.attn.${part}`, [DECODER_WIDTH, DECODER_WIDTH]),
      ),
      ...["q", "kv", "post"].flatMap((part) => biased(`resampler.ln_${part}`, [DECODER_WIDTH], NEAR_ONE)),
    ],
  },
};

function write(path, kind) {
  const { headSize, isGated, keys, rows } = KINDS[kind];
  const width = HEADS * headSize;
  const layer = (name) => [
    ...["ln1", "ln2"].flatMap((norm) => biased(`${name}.${norm}`, [width], NEAR_ONE)),
    ...["q", "k", "v", "out"].flatMap((part) => biased(`${name}.attn_${part}`, [width, width])),
    ...["up", ...(isGated ? ["gate"] : [])].flatMap((part) => biased(`${name}.ffn_${part}`, [INNER, width])),
    ...biased(`${name}.ffn_down`, [width, INNER]),
  ];
  const layers = Array.from({ length: LAYERS }, (_, index) => layer(`v.blk.${index}`)).flat();
  const metadata = {
    "general.architecture": "clip",
    "clip.projector_type": kind,
    "clip.has_vision_encoder": true,
    [isGated ? "clip.use_silu" : "clip.use_gelu"]: true,
    "clip.vision.embedding_length": width,
    "clip.vision.feed_forward_length": INNER,
    "clip.vision.block_count": LAYERS,
    "clip.vision.projection_dim": DECODER_WIDTH,
    "clip.vision.attention.head_count": HEADS,
    "clip.vision.attention.layer_norm_epsilon": { f32: 1e-6 },
    "clip.vision.image_size": IMAGE_SIDE,
    "clip.vision.patch_size": PATCH,
    "clip.vision.image_mean": Float32Array.of(0.5, 0.5, 0.5),
    "clip.vision.image_std": Float32Array.of(0.5, 0.5, 0.5),
    ...keys,
  };
  const all = [patches("v.patch_embd.weight", width), ...layers, ...rows(width)];
  const floats = all.filter(([name]) => /position|query/.test(name));
  const tensors = [...randomTensors(1, all, { type: "F16" }), ...randomTensors(1, floats)];
  return writeGguf(path, metadata, new Map(tensors));
}

const home = () =>
  join(defaultCacheDir(), "generated", generatorDigest(readFileSync(import.meta.filename, "utf8")));

/** `kind` is mtmd's name for it. */
export const generatedProjector = (kind) =>
  cachedFile(join(home(), `${kind}.gguf`), (path) => write(path, kind));

/** A `seeingModel` that also has the tokens that `lfm2` and `resampler` put around their tiles. */
export async function modelWithTileTokens() {
  const folder = join(home(), "tiny-tiles");
  await makeOnce(folder, async () => {
    const files = seeingFiles("smolvlm");
    const added = files["tokenizer.json"].added_tokens;
    for (const content of ["<|img_thumbnail|>", "</image>", "<slice>", "</slice>"])
      added.push({ ...added.at(-1), id: added.at(-1).id + 1, content });
    await rename(await writeFolder(`${folder}.draft`, files), folder);
  });
  return prepareModel(`${folder}:F32`, { quantize, cacheDir: home() });
}
