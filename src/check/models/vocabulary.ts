// The vocabulary and the chat template of generated models.
import type { Metadata } from "../../model/gguf/writer.js";

export type Vocabulary = Metadata & { "tokenizer.ggml.tokens": string[] };

/** llama.cpp's token types. */
const NORMAL = 1;
const CONTROL = 3;
const USER_DEFINED = 4;

/** ChatML, with tools, calls and results in the Hermes style. */
export const CHAT_TEMPLATE = String.raw`
{%- set has_system = messages[0].role == 'system' %}
{%- if tools or has_system %}
  {{- '<|im_start|>system\n' + (messages[0].content if has_system else '') }}
  {%- if tools %}
    {{- ('\n\n' if has_system else '') + 'These tools are at hand:\n<tools>\n' }}
    {%- for tool in tools %}{{ tool | tojson }}{{ '\n' }}{% endfor %}
    {{- '</tools>\nCall one like this:\n<tool_call>\n{"name": ..., "arguments": {...}}\n</tool_call>' }}
  {%- endif %}
  {{- '<|im_end|>\n' }}
{%- endif %}
{%- for message in (messages[1:] if has_system else messages) %}
  {%- if message.role == 'tool' %}
    {{- '<|im_start|>user\n<tool_response>\n' + message.content + '\n</tool_response>' }}
  {%- else %}
    {{- '<|im_start|>' + message.role + '\n' + (message.content or '') }}
    {%- for call in message.tool_calls or [] %}
      {%- set given = call.function.arguments %}
      {{- '\n' if message.content or not loop.first else '' }}
      {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
      {{- given if given is string else given | tojson }}
      {{- '}\n</tool_call>' }}
    {%- endfor %}
  {%- endif %}
  {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}`.trim();

export const TINY_SIZE = 512;
export const CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];
export const PLAIN_ADDED_TOKENS = ["<tool_call>", "</tool_call>"];

// Each word becomes a token, and so does each of its prefixes: some end inside a character, as real ones do.
const WORDS = [
  ...["system", "user", "assistant", "name", "arguments", "true", "false", "null", "Hello", "The"],
  ...[
    '{"',
    '":',
    '",',
    '"}',
    ' "',
    " {",
    "}}",
    "[]",
    '["',
    '"]',
    "\n\n",
    "    ",
    "é",
    "ü",
    "中文",
    "日本",
    "🙂",
  ],
  ...["ing", "ed", "er", "es", "ly", "tion", "en", "al", "or", "re", "on", "it", "ou"],
  ...`the and of to in is that it for you was with on as have but be they at one this from by what not all were when
    can there use each which she how their will other about out many then them these some would make like time
    look more write number people water day word world question answer memory queue model token story little`
    .split(/\s+/)
    .map((word) => ` ${word}`),
];

/** The printable character that byte-level BPE writes for each byte. */
function byteAlphabet(): string[] {
  const isPrintable = (byte: number) => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  let substitute = 256;
  return Array.from({ length: 256 }, (_, byte) =>
    String.fromCodePoint(isPrintable(byte) ? byte : substitute++),
  );
}

/** Byte-level BPE. Ids 0 to 255 are the bytes, and the added tokens take the last five ids. */
export function tinyBpe(): { tokens: string[]; merges: string[] } {
  const alphabet = byteAlphabet();
  const tokens = [...alphabet];
  const merges: string[] = [];
  const room = TINY_SIZE - CONTROL_TOKENS.length - PLAIN_ADDED_TOKENS.length;
  for (const word of WORDS) {
    const [first = "", ...rest] = [...Buffer.from(word)].map((byte) => alphabet[byte]);
    let prefix = first;
    for (const next of rest) {
      if (tokens.length < room && !tokens.includes(prefix + next)) {
        tokens.push(prefix + next);
        merges.push(`${prefix} ${next}`);
      }
      prefix += next;
    }
  }
  return { tokens: [...tokens, ...CONTROL_TOKENS, ...PLAIN_ADDED_TOKENS], merges };
}

/** The GGUF metadata of a byte-level BPE vocabulary that has ChatML's control tokens. */
export function chatMl({
  tokens,
  types,
  merges,
}: {
  tokens: string[];
  types: number[];
  merges: string[];
}): Vocabulary {
  return {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "qwen2",
    "tokenizer.ggml.tokens": tokens,
    "tokenizer.ggml.token_type": Int32Array.from(types),
    "tokenizer.ggml.merges": merges,
    "tokenizer.ggml.bos_token_id": tokens.indexOf("<|endoftext|>"),
    "tokenizer.ggml.eos_token_id": tokens.indexOf("<|im_end|>"),
    "tokenizer.ggml.add_bos_token": false,
  };
}

/** Tokens past the first 512 are filler, which no text is split into. They give a model a real one's logits to sample. */
export function tinyVocabulary(size = TINY_SIZE): Vocabulary {
  const { tokens, merges } = tinyBpe();
  tokens.splice(size);
  while (tokens.length < size) tokens.push(`[${tokens.length}]`);
  const typeOf = (token: string) =>
    CONTROL_TOKENS.includes(token) ? CONTROL : PLAIN_ADDED_TOKENS.includes(token) ? USER_DEFINED : NORMAL;
  return chatMl({ tokens, merges, types: tokens.map(typeOf) });
}
