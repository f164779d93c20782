// The import of Hugging Face folders: what it writes, when it runs again, and what it refuses.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { readSafetensors } from "../../dist/model/checkpoint/safetensors.js";
import { readGguf } from "../../dist/model/gguf/reader.js";
import { widened } from "../../dist/model/import/description/tensors.js";
import { prepareAdapter, prepareModel } from "../../dist/model/prepare.js";
import { slidingWindowModel } from "../support/models.js";
import { adapterFiles, checkpoint, checkpointFiles, writeFolder } from "../support/models-checkpoints.js";
import { configOf } from "../support/models-quantized.js";
import { encodeSafetensors } from "../support/models-safetensors.js";
import { expectOneLine, scratchFolder } from "./scratch.js";

const POINTER = Buffer.from("version https://git-lfs.github.com/spec/v1\noid sha256:0\n");

async function imported(files, quant = "") {
  const folder = await writeFolder(scratchFolder(), files);
  return (await prepareModel(folder + quant, { cacheDir: scratchFolder() })).path;
}

/** The files, with these fields changed in one of them. */
const edited = (files, name, fields) => ({ ...files, [name]: { ...files[name], ...fields } });
const metadataOf = async (files) => readGguf(await imported(files), { arrays: true }).metadata;
const without = (pattern) => ({ editRows: (rows) => rows.filter(([name]) => !pattern.test(name)) });
const plus = (...extra) => ({ editRows: (rows) => [...rows, ...extra] });

async function tensorsOf(files) {
  const stored = await readSafetensors(join(await writeFolder(scratchFolder(), files), "model.safetensors"));
  const read = async ([name, tensor]) => [name, { ...tensor, bytes: await tensor.read() }];
  return Object.fromEntries(await Promise.all([...stored].map(read)));
}

const LLAMA = await checkpointFiles("llama");

describe("an import", () => {
  test("is made once, and again when the folder changes", async () => {
    const [folder, cacheDir] = [await writeFolder(scratchFolder(), LLAMA), scratchFolder()];
    const tasks = [];
    const prepare = () => prepareModel(folder, { cacheDir, onProgress: ({ task }) => tasks.push(task) });
    const first = await prepare();
    expect(tasks.splice(0)).toContain(`Importing ${first.name}`);
    expect(await prepare()).toEqual(first);
    expect(tasks).toEqual([]);

    await writeFolder(folder, { "chat_template.jinja": Buffer.from("a\r\nb") });
    expect(readGguf((await prepare()).path).metadata.get("tokenizer.chat_template")).toBe("a\nb");
    expect(readdirSync(cacheDir, { recursive: true }).filter((name) => name.endsWith(".gguf"))).toHaveLength(
      1,
    );
  });

  test("leaves nothing behind when quantizing fails", async () => {
    const cacheDir = scratchFolder();
    const quantize = () => Promise.reject(new Error("The disk is full."));
    await expectOneLine(
      prepareModel(`${await checkpoint("llama")}:Q8_0`, { cacheDir, quantize }),
      /disk is full/,
    );
    expect(readdirSync(cacheDir, { recursive: true }).filter((name) => name.includes(".gguf"))).toEqual([]);
  });

  test("reads a config as Windows and Python write it", async () => {
    const text = JSON.stringify({ ...LLAMA["config.json"], limit: 0 }, null, 2).replace(
      '"limit": 0',
      '"limit": Infinity',
    );
    const windows = `\ufeff${text.replaceAll("\n", "\r\n")}`;
    const plain = readFileSync(await imported(LLAMA));
    for (const encoding of ["utf8", "utf16le"]) {
      const path = await imported({ ...LLAMA, "config.json": Buffer.from(windows, encoding) });
      expect(readFileSync(path).equals(plain)).toBe(true);
    }
    const notANumber = Buffer.from(text.replace(/(?<="rms_norm_eps": )[^,]+/, "NaN"));
    await expectOneLine(imported({ ...LLAMA, "config.json": notANumber }), /rms_norm_eps must be number/);
  });

  test("notes a sliding window only where transformers applies one, and keeps the whole context", async () => {
    const [mistral, qwen2] = [await checkpointFiles("mistral"), await checkpointFiles("qwen2")];
    async function windowOf(files, fields) {
      const metadata = await metadataOf(edited(files, "config.json", fields));
      expect(metadata.get(`${metadata.get("general.architecture")}.context_length`)).toBe(1024);
      return [metadata.get("plateau.sliding_window"), metadata.get("plateau.sliding_window_layers")].join(
        " in ",
      );
    }
    expect(await windowOf(mistral, {})).toBe("128 in 0,1");
    expect(await windowOf(mistral, { sliding_window: undefined })).toBe("4096 in 0,1");
    expect(await windowOf(qwen2, { use_sliding_window: true, max_window_layers: 1 })).toBe("8 in 1");
    for (const [files, fields] of [
      [mistral, { sliding_window: null }],
      [qwen2, { max_window_layers: 0 }],
      [qwen2, { use_sliding_window: true }],
    ])
      expect(await windowOf(files, fields)).toBe(" in ");
  });

  test("keeps the sampling defaults of generation_config.json", async () => {
    const generation = {
      do_sample: false,
      temperature: 0.5,
      top_k: 20,
      top_p: 0.75,
      min_p: null,
      repetition_penalty: 1.25,
    };
    const metadata = await metadataOf({ ...LLAMA, "generation_config.json": generation });
    expect(Object.fromEntries([...metadata].filter(([key]) => key.startsWith("general.sampling.")))).toEqual({
      "general.sampling.temp": 0.5,
      "general.sampling.top_k": 20,
      "general.sampling.top_p": 0.75,
      "general.sampling.penalty_repeat": 1.25,
    });
  });

  test("keeps every end token and named template, and makes turn markers control tokens", async () => {
    const chat_template = ["tool_use", "default"].map((name) => ({ name, template: `the ${name}` }));
    const added_tokens_decoder = { 510: { content: "<｜User｜>" }, 512: { content: "<pad>" } };
    const files = edited(LLAMA, "tokenizer_config.json", { chat_template, added_tokens_decoder });
    const metadata = await metadataOf({ ...files, "generation_config.json": { eos_token_id: [507, 509] } });
    expect(Object.fromEntries(metadata)).toMatchObject({
      "tokenizer.chat_template": "the default",
      "tokenizer.chat_template.tool_use": "the tool_use",
      "tokenizer.ggml.eos_token_id": 509,
      "tokenizer.ggml.eot_token_id": 507,
    });
    expect(metadata.get("tokenizer.ggml.token_type").slice(506)).toEqual([1, 3, 3, 3, 3, 4]);
  });

  test("ties the head as transformers does: either matrix serves as both, unless two differ", async () => {
    const {
      "model.embed_tokens.weight": embeddings,
      "lm_head.weight": head,
      ...layers
    } = await tensorsOf(LLAMA);
    const importWith = async (tensors, tie_word_embeddings = true) => {
      const files = edited(LLAMA, "config.json", { tie_word_embeddings });
      return readFileSync(
        await imported({ ...files, "model.safetensors": encodeSafetensors({ ...layers, ...tensors }) }),
      );
    };
    const tied = await importWith({ "model.embed_tokens.weight": embeddings });
    const twice = { "model.embed_tokens.weight": embeddings, "lm_head.weight": embeddings };
    expect((await importWith(twice)).equals(tied)).toBe(true);
    expect((await importWith({ "lm_head.weight": embeddings })).equals(tied)).toBe(true);
    const differing = { ...twice, "lm_head.weight": head };
    expect((await importWith(differing)).equals(await importWith(differing, false))).toBe(true);
  });

  test("widens the edges of F16 exactly", async () => {
    const bits = Uint16Array.of(0x0001, 0x03ff, 0x0400, 0x3c00, 0xc000, 0x7bff, 0x8000, 0xfc00, 0x7e00);
    const { value } = await widened({ type: "F16", shape: [9], pieces: () => [new Uint8Array(bits.buffer)] })
      .pieces()
      .next();
    const expected = [2 ** -24, 1023 * 2 ** -24, 2 ** -14, 1, -2, 65_504, -0, -Infinity, Number.NaN];
    expect([...new Float32Array(value.buffer, 0, value.length / 4)]).toEqual(expected);
  });
});

describe("a checkpoint that cannot be imported", () => {
  const compressed = (fields) => ({
    ...configOf("W4A16"),
    config_groups: { all: { weights: {} } },
    ...fields,
  });

  test.each([
    [{ model_type: "rwkv" }, /its architecture is "rwkv"/],
    ...[
      [{ quant_method: "bitsandbytes" }, /with "bitsandbytes"/],
      [{ quant_method: "constructor" }, /with "constructor"/],
      [{ bits: 4 }, /with an unnamed method/],
      [{ quant_method: "awq", version: "gemv" }, /AWQ in its gemv form/],
      [{ quant_method: "gptq", bits: 3 }, /3-bit GPTQ/],
      [{ quant_method: "gptq", checkpoint_format: "marlin" }, /GPTQ in its marlin form/],
      [{ quant_method: "smooth_quant", quant_dtype: "int4" }, /smooth_quant in int4/],
      [compressed({ format: "nvfp4-pack-quantized" }), /compressed-tensors' nvfp4-pack-quantized/],
      [compressed({ sparsity_config: { format: "sparse-24-bitmask" } }), /sparse-24-bitmask/],
      [compressed({ transform_config: { config_groups: {} } }), /compressed-tensors' transforms/],
    ].map(([quantization_config, reason]) => [{ quantization_config }, reason]),
    [{ hidden_act: "gelu" }, /its activation is gelu/],
    [{ rope_scaling: { rope_type: "longrope" } }, /its RoPE scaling is longrope/],
    [{ rope_scaling: { rope_type: "yarn", factor: 2, mscale: 0.7 } }, /RoPE settings include mscale/],
    [{ partial_rotary_factor: 0.5 }, /RoPE settings include partial_rotary_factor/],
  ])("with %j is told how to get a GGUF", async (change, reason) => {
    const attempt = imported(edited(LLAMA, "config.json", change));
    await expectOneLine(attempt, reason);
    await expectOneLine(attempt, /Use a GGUF build.*convert_hf_to_gguf\.py/);
  });

  const weights = LLAMA["model.safetensors"];
  const integers = Buffer.from(weights.toString("latin1").replace('"F32"', '"I32"'), "latin1");
  test.each(
    [
      ["config.json", Buffer.from('{\n"model_type": "llama",\n}'), /config\.json is not valid JSON/],
      [
        "config.json",
        { ...LLAMA["config.json"], hidden_size: "64" },
        /config\.json: hidden_size must be integer/,
      ],
      ["config.json", { model_type: "llama" }, /config\.json: .*required.*hidden_size/],
      ["config.json", { ...LLAMA["config.json"], num_hidden_layers: 3 }, /no weights for blk\.2/],
      [
        "config.json",
        { ...LLAMA["config.json"], intermediate_size: 32 },
        /gate_proj has weights of \[96, 64\]/,
      ],
      ["tokenizer.json", undefined, /has no tokenizer\.json/],
      ["tokenizer.json", POINTER, /tokenizer\.json is a Git LFS pointer/],
      [
        "tokenizer.json",
        { ...LLAMA["tokenizer.json"], pre_tokenizer: { type: "Whitespace" } },
        /splits text/,
      ],
      ["tokenizer.json", { model: { vocab: { a: 512 } } }, /has token 512, and the weights have 512 tokens/],
      [
        "tokenizer_config.json",
        { added_tokens_decoder: { 511: { content: "a" } } },
        /two tokens the same text/,
      ],
      ["model.safetensors", undefined, /no config\.json with model\.safetensors/],
      ["model.safetensors", POINTER, /model\.safetensors is a Git LFS pointer/],
      ["model.safetensors", weights.subarray(0, -1), /model\.safetensors is truncated/],
      ["model.safetensors", integers, /embed_tokens\.weight is I32/],
    ].map(([name, content, message]) => [name, message, content]),
  )("for its %s says %s", async (name, message, content) => {
    await expectOneLine(imported({ ...LLAMA, [name]: content }), message);
  });

  test("says what is wrong with a tokenizer.model", async () => {
    const files = await checkpointFiles("internlm3-tokenizer");
    const withModel = (bytes) => imported({ ...files, "tokenizer.model": bytes });
    await expectOneLine(withModel(POINTER), /tokenizer\.model is a Git LFS pointer/);
    for (const bytes of [
      files["tokenizer.model"].subarray(0, 100_000),
      Buffer.from("IQ== 0\nIg== 1\n"),
      Buffer.alloc(0),
    ])
      await expectOneLine(withModel(bytes), /tokenizer\.model is not a SentencePiece model, or is truncated/);
  });

  test("names a missing shard, a missing expert and a tensor that it would lose", async () => {
    const shard = "model-00002-of-00002.safetensors";
    await expectOneLine(
      imported({ ...(await checkpointFiles("mixtral")), [shard]: undefined }),
      /00002\.safetensors is missing/,
    );
    await expectOneLine(
      imported(await checkpointFiles("mixtral", without(/experts\.1\.w2/))),
      /experts of blk\.0\.ffn_down/,
    );
    await expectOneLine(
      imported(await checkpointFiles("llama", plus(["score.weight", [2, 64]]))),
      /score\.weight has no place/,
    );
  });

  test("a damaged safetensors header is read, or refused with the file's name", async () => {
    const folder = scratchFolder();
    const property = fc.asyncProperty(fc.nat(400), fc.nat(255), async (at, byte) => {
      await writeFolder(folder, { "a.safetensors": Buffer.from(weights).fill(byte, at, at + 1) });
      await readSafetensors(join(folder, "a.safetensors")).catch(({ message }) => {
        expect(message).toMatch(/^\S+a\.safetensors[ :][^\n]+$/);
      });
    });
    await fc.assert(property, { seed: 1 });
  });
});

describe("a PEFT folder", () => {
  async function adapt(files, base) {
    const folder = await writeFolder(scratchFolder(), files);
    return prepareAdapter(folder, base ?? (await imported(LLAMA)), { cacheDir: scratchFolder() });
  }

  test.each([
    [{ peft_type: "IA3" }, /peft_type is "IA3", not LORA/],
    [{ use_dora: true }, /it sets use_dora/],
    [{ init_lora_weights: "pissa_niter_4" }, /weights that pissa_niter_4 had changed/],
  ])("with %j is told to merge", async (change, reason) => {
    const attempt = adapt(edited(adapterFiles("llama"), "adapter_config.json", change));
    await expectOneLine(attempt, reason);
    await expectOneLine(attempt, /merge_and_unload/);
  });

  test("with PEFT's copy of the output matrix is told how to save without it", async () => {
    const editRows = (rows) => [...rows, ["base_model.model.lm_head.base_layer.weight", [512, 64]]];
    const folder = await writeFolder(scratchFolder(), adapterFiles("llama", { editRows }));
    const adapter = prepareAdapter(folder, await imported(LLAMA), { cacheDir: scratchFolder() });
    await expectOneLine(adapter, /save_embedding_layers=False/);
  });

  test("is refused where a part of it would be lost or would not fit", async () => {
    const saved = plus(["base_model.model.model.norm.weight", [64]]);
    await expectOneLine(adapt(adapterFiles("llama", saved)), /model\.norm\.weight is not a LoRA matrix/);
    await expectOneLine(adapt(adapterFiles("llama", without(/v_proj\.lora_B/))), /attn_v.*two LoRA matrices/);
    await expectOneLine(adapt(adapterFiles("qwen3")), /made for another model/);
    await expectOneLine(adapt(adapterFiles("t5")), /not a LoRA matrix of a linear layer in a llama model/);
    await expectOneLine(
      adapt(adapterFiles("llama"), await slidingWindowModel()),
      /gemma2.*convert_lora_to_gguf/,
    );
    await expectOneLine(
      adapt({ ...adapterFiles("llama"), "adapter_model.safetensors": undefined }),
      /save_pretrained/,
    );
  });
});
