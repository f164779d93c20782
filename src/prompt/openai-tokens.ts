// Spells out token ids of OpenAI's embedding models. LangChain sends those in place of text, whatever the server.
import { defineTask } from "../system/side-thread.js";

/** cl100k_base has this many, before its special tokens. */
export const OPENAI_TOKENS = 100_256;

let decoder: Promise<{ decode(tokens: number[]): string }> | undefined;

async function loadDecoder() {
  const { Tiktoken } = await import("js-tiktoken/lite");
  return new Tiktoken((await import("js-tiktoken/ranks/cl100k_base")).default);
}

export async function decodeOpenAiTokens(inputs: number[][]): Promise<string[]> {
  decoder ??= loadDecoder();
  const loaded = await decoder;
  return inputs.map((tokens) => loaded.decode(tokens));
}

const decodeAside = defineTask(import.meta.url, decodeOpenAiTokens);

/** The table takes tens of megabytes, so it lives and ends with the side thread. */
export const spellOpenAiTokens = (inputs: number[][]) => decodeAside(inputs, { heavy: true });
