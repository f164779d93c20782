// Spells out token ids of OpenAI's embedding models. LangChain sends those in place of text, whatever the server.
import { badRequest } from "../protocol/errors.js";
import { defineTask } from "../system/side-thread.js";

/** cl100k_base has this many, before its special tokens. */
const TOKENS = 100_256;

let decoder: Promise<{ decode(tokens: number[]): string }> | undefined;

async function loadDecoder() {
  const { Tiktoken } = await import("js-tiktoken/lite");
  return new Tiktoken((await import("js-tiktoken/ranks/cl100k_base")).default);
}

export async function decodeOpenAiTokens(inputs: number[][]): Promise<string[]> {
  const stray = inputs.flat().find((token) => token >= TOKENS);
  if (stray !== undefined) {
    const message = `input has the token ${stray}, which is not text in OpenAI's cl100k_base. Send text instead.`;
    throw badRequest("invalid_token", message, "input");
  }
  decoder ??= loadDecoder();
  const loaded = await decoder;
  return inputs.map((tokens) => loaded.decode(tokens));
}

const decodeAside = defineTask(import.meta.url, decodeOpenAiTokens);

/** The table takes tens of megabytes, so it lives and ends with the side thread. */
export const spellOpenAiTokens = (inputs: number[][]) => decodeAside(inputs, { heavy: true });
