// The room that intake sets aside for a reply, against the bytes that the reply and its chunks then take.
import { expect, test } from "vitest";
import { acceptRequest, packRequest } from "../../dist/operations/accept.js";
import { estimateReplyBytes } from "../../dist/operations/reply-size.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { Engine } from "../../dist/runner/engine.js";
import { bytesOf, only, sharedRunner, user } from "../support/engines.js";
import { thinker } from "./thinker.js";

const engine = sharedRunner(Engine, thinker);

const letters = { logit_bias: only(bytesOf("abc")), seed: 1 };
const response = {
  input: "Hi",
  reasoning: { effort: "none" },
  max_output_tokens: 200,
  stream: true,
  ...letters,
};

test.each([
  ["a streamed response", "/v1/responses", response],
  ["one with alternatives", "/v1/responses", { ...response, top_logprobs: 2 }],
  [
    "one that only includes logprobs",
    "/v1/responses",
    { ...response, include: ["message.output_text.logprobs"] },
  ],
])("there is room for %s", async (_name, url, body) => {
  const request = acceptRequest(url, body, DEFAULT_LIMITS);
  const stored = [];
  const { result } = await engine.current.run(request, { onChunk: (chunk) => stored.push(chunk) });
  expect(result.usage.output_tokens).toBe(200);
  const room = estimateReplyBytes(packRequest(request).reply, engine.current.model);
  expect(JSON.stringify([...stored, result]).length).toBeLessThan(room);
});

test("a chat's tools count toward the room for its prompt's logprobs, as its messages do", () => {
  const roomFor = (fields) => {
    const body = { messages: user("Hi"), prompt_logprobs: 2, max_tokens: 0, ...fields };
    const { reply } = packRequest(acceptRequest("/v1/chat/completions", body, DEFAULT_LIMITS));
    return estimateReplyBytes(reply, engine.current.model);
  };
  const description = "A long text. ".repeat(100);
  const tools = [{ type: "function", function: { name: "clock", description } }];
  expect(roomFor({ tools })).toBeGreaterThan(roomFor({ messages: user(description) }));
});
