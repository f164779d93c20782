// The tokenizer files of generated checkpoints, in the forms that published models have them.
import protobuf from "protobufjs";
import {
  CHAT_TEMPLATE,
  CONTROL_TOKENS,
  PLAIN_ADDED_TOKENS,
  tinyBpe,
} from "../../dist/check/models/vocabulary.js";
import { realVocabulary } from "./models-vocabulary.js";

const CONTROL = 3;
const USER_DEFINED = 4;
const UNUSED = 5;

const words = (digits) =>
  String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|${digits}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
const UPPER = String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`;
const LOWER = String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`;
const casedWords = (ending, digits) =>
  String.raw`[^\r\n\p{L}\p{N}]?${UPPER}*${LOWER}+${ending}|[^\r\n\p{L}\p{N}]?${UPPER}+${LOWER}*${ending}|${digits}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`;
const PATTERNS = {
  qwen2: words(String.raw`\p{N}`),
  llama3: words(String.raw`\p{N}{1,3}`),
  qwen35: String.raw`(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`,
  tekken: casedWords("", String.raw`\p{N}`),
  o200k: casedWords("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", String.raw`\p{N}{1,3}`),
};
const BYTE_LEVEL = { type: "ByteLevel", add_prefix_space: false, trim_offsets: false, use_regex: false };
const METASPACE = { type: "Metaspace", replacement: "▁", split: false };

const vocabOf = (tokens) => Object.fromEntries(tokens.map((token, id) => [token, id]));

function added(tokens, contents, special = true) {
  const flags = { single_word: false, lstrip: false, rstrip: false, normalized: false, special };
  return contents.map((content) => ({ id: tokens.indexOf(content), content, ...flags }));
}

/** A post-processor that puts `token` before or after the text. */
function framedBy(tokens, token, side) {
  const parts = [{ SpecialToken: { id: token, type_id: 0 } }, { Sequence: { id: "A", type_id: 0 } }];
  const single = side === "before" ? parts : parts.reverse();
  const special_tokens = { [token]: { id: token, ids: [tokens.indexOf(token)], tokens: [token] } };
  return { type: "TemplateProcessing", single, pair: single, special_tokens };
}

/** `patterns` split the text one after another. */
function byteLevel({ tokens, merges }, patterns, model = {}) {
  const splits = patterns.map((Regex) => ({
    type: "Split",
    pattern: { Regex },
    behavior: "Isolated",
    invert: false,
  }));
  return {
    pre_tokenizer: { type: "Sequence", pretokenizers: [...splits, BYTE_LEVEL] },
    decoder: BYTE_LEVEL,
    model: { type: "BPE", vocab: vocabOf(tokens), merges, ...model },
  };
}

const controlTokens = ({ tokens, types }) => tokens.filter((_, id) => types[id] === CONTROL);

async function ofQwen(tokenizer_class, pattern) {
  const vocabulary = await realVocabulary("qwen2");
  const tokens = vocabulary.tokens.filter(
    (token, id) => vocabulary.types[id] !== UNUSED && !token.startsWith("[PAD"),
  );
  const merges = vocabulary.merges.map((merge) => merge.split(" "));
  return {
    size: vocabulary.tokens.length,
    json: {
      added_tokens: added(tokens, controlTokens(vocabulary)),
      normalizer: { type: "NFC" },
      ...byteLevel({ tokens, merges }, [pattern]),
    },
    config: { tokenizer_class, eos_token: "<|im_end|>", chat_template: CHAT_TEMPLATE },
  };
}

async function splittingBy(patterns, model) {
  const llama3 = await TOKENIZERS.llama3();
  return {
    ...llama3,
    json: { ...llama3.json, ...byteLevel(await realVocabulary("llama-bpe"), patterns, model) },
  };
}

function ofGemma({ tokens, merges }, special, plain = []) {
  const toSpaces = { type: "Replace", pattern: { String: "▁" }, content: " " };
  return {
    size: tokens.length,
    json: {
      added_tokens: [...added(tokens, special), ...added(tokens, plain, false)],
      normalizer: { type: "Replace", pattern: { String: " " }, content: "▁" },
      pre_tokenizer: {
        type: "Split",
        pattern: { String: " " },
        behavior: "MergedWithPrevious",
        invert: false,
      },
      post_processor: framedBy(tokens, "<bos>", "before"),
      decoder: { type: "Sequence", decoders: [toSpaces, { type: "ByteFallback" }, { type: "Fuse" }] },
      model: {
        ...{ type: "BPE", unk_token: "<unk>", fuse_unk: true, byte_fallback: true },
        ...{ vocab: vocabOf(tokens), merges: merges.map((merge) => merge.split(" ")) },
      },
    },
    config: {
      ...{
        tokenizer_class: "GemmaTokenizer",
        bos_token: "<bos>",
        eos_token: "<eos>",
        unk_token: "<unk>",
        pad_token: "<pad>",
      },
      chat_template:
        "{{ bos_token }}{% for m in messages %}{{ m.role }}\n{{ m.content }}{{ eos_token }}\n{% endfor %}",
    },
  };
}

/** Every way to make each token from two others, best score first, as transformers derives them. */
function mergesFromScores({ tokens, scores }) {
  const known = new Set(tokens);
  const halves = (token) =>
    [...token].map((_, at, letters) => [letters.slice(0, at).join(""), letters.slice(at).join("")]);
  return [...tokens.keys()]
    .sort((a, b) => scores[b] - scores[a])
    .flatMap((id) => halves(tokens[id]).filter((pair) => pair.every((half) => known.has(half))));
}

async function sentencePiece(scheme, chat_template) {
  const vocabulary = await realVocabulary("llama-spm");
  const { tokens } = vocabulary;
  const model = {
    type: "BPE",
    vocab: vocabOf(tokens),
    merges: mergesFromScores(vocabulary),
    byte_fallback: true,
  };
  return {
    size: tokens.length,
    json: {
      added_tokens: added(tokens, ["<unk>", "<s>", "</s>"]),
      pre_tokenizer: { ...METASPACE, prepend_scheme: scheme },
      post_processor: framedBy(tokens, "<s>", "before"),
      model,
    },
    config: {
      tokenizer_class: "LlamaTokenizer",
      legacy: scheme === "always",
      ...{ bos_token: "<s>", eos_token: "</s>", unk_token: "<unk>" },
      chat_template,
    },
  };
}

/** A tokenizer.model: BPE with byte fallback, and no normalizing. A field's tag is 8 x its number + its wire type. */
function sentencePieceModel({ tokens, scores, types }, { addsSpace }) {
  const writer = protobuf.Writer.create();
  for (const [id, text] of tokens.entries())
    writer
      .uint32(10)
      .fork()
      .uint32(10)
      .string(text)
      .uint32(21)
      .float(scores[id])
      .uint32(24)
      .int32(types[id])
      .ldelim();
  writer.uint32(18).fork().uint32(24).int32(2).uint32(280).bool(true).ldelim();
  writer
    .uint32(26)
    .fork()
    .uint32(10)
    .string("identity")
    .uint32(24)
    .bool(addsSpace)
    .uint32(32)
    .bool(false)
    .ldelim();
  return Buffer.from(writer.finish());
}

/** The same tokenizer, with a tokenizer.model in place of its tokenizer.json. */
async function asModelFile(tokenizer) {
  const { size, config } = await tokenizer;
  const model = sentencePieceModel(await realVocabulary("llama-spm"), { addsSpace: true });
  return { size, model, config: { ...config, add_bos_token: true } };
}

/** Each gives the number of embedding rows, tokenizer.json or tokenizer.model, and tokenizer_config.json. */
export const TOKENIZERS = {
  tiny() {
    const bpe = tinyBpe();
    const added_tokens = [
      ...added(bpe.tokens, CONTROL_TOKENS),
      ...added(bpe.tokens, PLAIN_ADDED_TOKENS, false),
    ];
    return {
      size: bpe.tokens.length,
      json: { added_tokens, ...byteLevel(bpe, [PATTERNS.qwen2]) },
      config: { eos_token: "<|im_end|>", chat_template: CHAT_TEMPLATE },
    };
  },

  qwen2: () => ofQwen("Qwen2Tokenizer", PATTERNS.qwen2),
  qwen35: () => ofQwen("Qwen3_5Tokenizer", PATTERNS.qwen35),

  // These families' own vocabularies are not at hand, so their ways of splitting and merging run on Llama 3's.
  "gpt-oss": () => splittingBy([PATTERNS.o200k], { ignore_merges: true }),
  tekken: () => splittingBy([PATTERNS.tekken], { ignore_merges: true }),
  minicpm5: () => splittingBy([String.raw`\p{N}{1,3}`, words(String.raw`\p{N}+`)], { ignore_merges: true }),
  /** Llama 3's pattern in tiktoken's spelling. */
  lfm2: () =>
    splittingBy([
      String.raw`'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+`,
    ]),
  async granite4() {
    const tokenizer = await splittingBy([PATTERNS.llama3], { ignore_merges: false });
    // It keeps what its pattern matches, which is everything.
    Object.assign(tokenizer.json.pre_tokenizer.pretokenizers[0], { behavior: "Removed", invert: true });
    return tokenizer;
  },

  /** Gemma 4's own vocabulary. */
  async gemma4() {
    const vocabulary = await realVocabulary("gemma-4");
    return ofGemma(
      vocabulary,
      vocabulary.tokens.filter((_, id) => [CONTROL, USER_DEFINED].includes(vocabulary.types[id])),
    );
  },

  /** Nearly the same pieces, but runs of white space and HTML's tags are added tokens, and turns have other markers. */
  async gemma3() {
    const { tokens, merges } = await realVocabulary("gemma-4");
    const markers = ["<start_of_turn>", "<end_of_turn>"];
    const renamed = tokens.map(
      (token, id) => markers[id - 105] ?? (/^<\|.*>$|^<.*\|>$/.test(token) ? `<spare${id}>` : token),
    );
    const plain = [...tokens.slice(107, 238), ...tokens.filter((token) => /^\t+$/.test(token))];
    return ofGemma({ tokens: renamed, merges }, [...tokens.slice(0, 5), ...markers], plain);
  },

  /** Gemma's kind, in 512 tokens. */
  tinyGemma() {
    const special = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"];
    const bytes = Array.from(
      { length: 256 },
      (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`,
    );
    const letters = [..."▁\nabcdefghijklmnopqrstuvwxyz"];
    const merges = letters
      .flatMap((first) => letters.slice(2).map((second) => `${first} ${second}`))
      .filter((merge) => merge[0] !== "\n")
      .slice(0, 223);
    return ofGemma(
      {
        tokens: [...special, ...bytes, ...letters, ...merges.map((merge) => merge.replace(" ", ""))],
        merges,
      },
      special,
    );
  },

  async llama3() {
    const vocabulary = await realVocabulary("llama-bpe");
    const { tokens } = vocabulary;
    return {
      size: tokens.length,
      json: {
        added_tokens: added(tokens, controlTokens(vocabulary)),
        post_processor: {
          type: "Sequence",
          processors: [BYTE_LEVEL, framedBy(tokens, "<|begin_of_text|>", "before")],
        },
        ...byteLevel(vocabulary, [PATTERNS.llama3], { ignore_merges: true }),
      },
      config: {
        tokenizer_class: "PreTrainedTokenizerFast",
        ...{ bos_token: "<|begin_of_text|>", eos_token: "<|eot_id|>" },
        chat_template:
          "{{ bos_token }}{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content | trim }}<|eot_id|>{% endfor %}",
      },
    };
  },

  /** Only the very first text gets a space. */
  mistral: () =>
    sentencePiece(
      "first",
      "{{ bos_token }}{% for m in messages %}{% if m.role == 'assistant' %} {{ m.content }}{{ eos_token }}{% else %}[INST] {{ m.content }} [/INST]{% endif %}{% endfor %}",
    ),

  /** Text after a special token gets a space too. */
  llama2: () =>
    sentencePiece(
      "always",
      "{% for m in messages %}{{ bos_token }}{{ m.content }}{{ eos_token }}{% endfor %}",
    ),

  llama2Model: () => asModelFile(TOKENIZERS.llama2()),
  mistralModel: () => asModelFile(TOKENIZERS.mistral()),

  /** No leading space, runs of spaces as user-defined pieces, and turn markers past SentencePiece's own pieces. */
  async internlm3() {
    const { tokens, scores, types } = await realVocabulary("llama-spm");
    const marked = types.map((type, id) => (/^▁{2,}$/.test(tokens[id]) ? USER_DEFINED : type));
    const markers = ["<|im_start|>", "<|im_end|>"].map((content, at) => [
      tokens.length + at,
      { content, special: true },
    ]);
    return {
      size: tokens.length + 32,
      model: sentencePieceModel({ tokens, scores, types: marked }, { addsSpace: false }),
      config: {
        tokenizer_class: "InternLM3Tokenizer",
        ...{ bos_token: "<s>", eos_token: "</s>", unk_token: "<unk>", add_prefix_space: true },
        added_tokens_decoder: Object.fromEntries(markers),
        chat_template: `{{ bos_token }}${CHAT_TEMPLATE}`,
      },
    };
  },

  unigram() {
    const letters = [..."abcdefghijklmnopqrstuvwxyz"];
    const tokens = ["<pad>", "</s>", "<unk>", "▁", ...letters, ...letters.map((letter) => `▁${letter}`)];
    return {
      size: 128,
      json: {
        added_tokens: added(tokens, tokens.slice(0, 3)),
        pre_tokenizer: { ...METASPACE, prepend_scheme: "always" },
        post_processor: framedBy(tokens, "</s>", "after"),
        model: { type: "Unigram", unk_id: 2, vocab: tokens.map((token) => [token, -3]) },
      },
      config: { eos_token: "</s>", unk_token: "<unk>", pad_token: "<pad>" },
    };
  },
};
