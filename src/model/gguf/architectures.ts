// Which of llama.cpp's architectures the engine runs. Every model is checked against this list before the engine opens
// it, and a repository's file before it downloads. A test holds the list to the pinned llama.cpp's own.

const names = (list: string) => list.trim().split(/\s+/);

const ATTENTION = names(`
  afmoe apertus arcee arctic baichuan bailingmoe bailingmoe2 beam bert bitnet bloom chameleon chatglm clef
  codeshell cogvlm cohere2 cohere2moe command-r dbrx deci deepseek deepseek2 deepseek2-ocr deepseek32 dots1
  dots3note ernie4_5 ernie4_5-moe eurobert exaone exaone-moe exaone4 falcon flint gemma gemma-embedding
  gemma-embedding2 gemma2 gemma3 gemma3n gemma4 glm-dsa glm4 glm4moe gpt-oss gpt2 gptj gptneox granite
  granite_swa granitemoe graniteswitch grok grovemoe hrm_text hunyuan-dense hunyuan-moe hunyuan_vl hy_v3
  hy_v4 internlm2 jais jais2 jina-bert-v2 jina-bert-v3 k2-horizon kolibri1 laguna limite llama llama-embed
  llama4 maincoder maion-coder maple mellum mimo2 minicpm minicpm3 minimax-m2 minimax-m3 mistral-large4
  mistral3 mistral4 modern-bert mpt muse-glimmer muse-spark nanbeige nemotron neo-bert nomic-bert
  nomic-bert-moe olmo olmo2 olmoe openelm orion paddleocr pangu-embedded phi2 phi3 phimoe plamo plamo3 plm
  qwen qwen2 qwen2moe qwen2vl qwen3 qwen3moe qwen3vl qwen3vlmoe refact seed_oss sensenova_u1 smallthinker
  smollm3 spark2_5 stablelm starcoder starcoder2 step35 t5 t5encoder talkie vllm-decision2 xverse`);

/** These keep a state for each sequence. */
const WITH_STATE = names(`
  falcon-h1 granitehybrid jamba lfm2 lfm2moe lfm3 mamba mamba2 nemotron_h nemotron_h_moe qwen35 qwen35moe
  qwen3next`);

const REFUSED = [
  {
    reason: "it has recurrent layers of a kind that the engine has no arena for",
    architectures: names(`
      arwkv7 bailingmoe3 clover_moe deepseek4 deepseek41 glm5-next kimi-k3 kimi-linear metis16 minimax-01
      plamo2 qwen4exp rwkv6 rwkv6qwen2 rwkv7`),
  },
  {
    reason: "it does not generate text a token at a time",
    architectures: names("dream llada llada-moe rnd1"),
  },
  {
    reason: "it is a draft or a projector, made to run beside another model",
    architectures: names("clip dflash eagle3 gemma4-assistant"),
  },
  { reason: "it generates speech, not text", architectures: names("pockettts qwen3tts wavtokenizer-dec") },
];

export const RUNNABLE_ARCHITECTURES = [...ATTENTION, ...WITH_STATE];
export const REFUSED_ARCHITECTURES = REFUSED.flatMap(({ architectures }) => architectures);

export function checkArchitecture(source: string, architecture: string): void {
  if (RUNNABLE_ARCHITECTURES.includes(architecture)) return;
  const { reason = "the llama.cpp in this release does not know it" } =
    REFUSED.find(({ architectures }) => architectures.includes(architecture)) ?? {};
  throw new Error(
    `${source} has the architecture ${JSON.stringify(architecture)}, which Plateau cannot run: ${reason}.`,
  );
}

/** From the first bytes of a GGUF file, where writers put it. Undefined if those bytes do not name it. */
export function architectureIn(start: Buffer): string | undefined {
  const key = Buffer.from("general.architecture");
  const found = start.indexOf(key);
  // After the key come the value's type in 4 bytes, and its length in 8.
  const name = found + key.length + 12;
  if (found < 0 || name > start.length) return undefined;
  const end = name + start.readUInt32LE(name - 8);
  return end <= start.length ? start.toString("utf8", name, end) : undefined;
}
