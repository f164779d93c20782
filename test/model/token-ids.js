// Compares the token ids of chats and plain texts with recorded ones.
import { expect, onTestFinished } from "vitest";
import { parseRequest } from "../../dist/operations/accept.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { openWithoutWeights } from "../../dist/runner/loaded-model.js";

export async function expectSameIds(model, { chats = [], texts = [], hardTexts = [] }) {
  const prompts = await openWithoutWeights({ model, device: "cpu", threads: 1, slots: 1, context: 256 });
  onTestFinished(() => prompts.close());
  const idsOf = async (url, body) => [
    ...(await prompts.promptTokens(parseRequest(url, body, DEFAULT_LIMITS)))[0],
  ];
  for (const { messages, prompt } of chats) {
    expect.soft(await idsOf("/v1/chat/completions", { messages }), messages.at(-1).content).toEqual(prompt);
  }
  for (const { text, tokens } of [...texts, ...hardTexts]) {
    expect.soft(await idsOf("/v1/completions", { prompt: text }), text).toEqual(tokens);
  }
  expect.hasAssertions();
}
