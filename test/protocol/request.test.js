// The checks of a body that need no model.
import fc from "fast-check";
import { expect, test } from "vitest";
import { parseRequest } from "../../dist/operations/accept.js";
import { PlateauError } from "../../dist/protocol/errors.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { CHAT_URL, COMPLETION_URL } from "../../dist/protocol/request.js";
import { ChatBody, CompletionBody } from "../../dist/protocol/request-schema.js";

const chat = (fields) => [CHAT_URL, { messages: [{ role: "user", content: "Hi" }], ...fields }];
const text = (fields) => [COMPLETION_URL, { prompt: "Hi", ...fields }];
const tool = (name) => ({ type: "function", function: { name } });

function refusal([url, body], limits = DEFAULT_LIMITS) {
  try {
    parseRequest(url, body, limits);
    return null;
  } catch (error) {
    expect(error).toBeInstanceOf(PlateauError);
    expect(error.status).toBe(400);
    return error;
  }
}

test.each([
  ["url", /but is "\/v1\/moderations"/, ["/v1/moderations", {}]],
  [null, /The body must be an object/, [CHAT_URL, "Hi"]],
  ["messages", /is required/, [CHAT_URL, { prompt: "Hi" }]],
  ["messages", /at least 1/, chat({ messages: [] })],
  ["messages[0].role", /"user".*but is "human"/, chat({ messages: [{ role: "human", content: "Hi" }] })],
  ["messages[0].content", /is required/, chat({ messages: [{ role: "user" }] })],
  [
    "messages[0].content[0].type",
    /input_audio/,
    chat({ messages: [{ role: "user", content: [{ type: "input_audio" }] }] }),
  ],
  ["temperature", /from 0 to 2.*but is 3/, chat({ temperature: 3 })],
  ["temperature", /but is NaN/, chat({ temperature: Number.NaN })],
  ["max_tokens", /but is 4294967297/, chat({ max_tokens: 2 ** 32 + 1 })],
  ["max_tokens", /but is "8"/, chat({ max_tokens: "8" })],
  ["max_tokens", /max_completion_tokens is 2/, chat({ max_tokens: 1, max_completion_tokens: 2 })],
  ["top_k", /but is 1e\+30/, text({ top_k: 1e30 })],
  ["prompt[1]", /but is -1/, text({ prompt: [1, -1] })],
  ["prompt[1][0]", /but is 4294967296/, text({ prompt: [[1], [2 ** 32]] })],
  ["prompt[1]", /but is 5/, text({ prompt: ["a", 5] })],
  ["prompt", /a list of 0/, text({ prompt: [] })],
  ["logit_bias", /"hello", which is not a token id/, text({ logit_bias: { hello: 1 } })],
  ["logit_bias.7", /-100 to 100/, text({ logit_bias: { 7: 1e9 } })],
  ["stop", /17 strings.*--max-stop-strings/, text({ stop: Array(17).fill("a") })],
  ["stop", /0 bytes/, text({ stop: "" })],
  ["logprobs", /21.*--max-top-logprobs/, text({ logprobs: 21 })],
  ["top_logprobs", /needs logprobs/, chat({ top_logprobs: 2 })],
  ["prompt_logprobs", /stream/, text({ prompt_logprobs: 1, stream: true })],
  ["n", /2560 answers/, text({ prompt: Array(20).fill("a"), n: 128 })],
  ["n", /only 2 beams/, text({ n: 3, num_beams: 2 })],
  ["stop", /num_beams/, text({ stop: "a", num_beams: 2 })],
  ["length_penalty", /needs num_beams/, text({ length_penalty: 2 })],
  ["tool_choice", /not in tools/, chat({ tools: [tool("a")], tool_choice: tool("b") })],
  ["tools[1].function.name", /repeats "a"/, chat({ tools: [tool("a"), tool("a")] })],
  ["best_of", /not supported/, text({ best_of: 3 })],
  ["suffix", /not supported/, text({ suffix: "end" })],
  ["functions", /Use tools/, chat({ functions: [] })],
  ["tools", /not supported on \/v1\/completions/, text({ tools: [tool("a")] })],
  ["rank_fields", /not supported/, text({ rank_fields: [{ toString: 1 }] })],
  [
    "messages[0].images",
    /as an image_url part/,
    chat({ messages: [{ role: "user", content: "Hi", images: [{ toString: 1 }] }] }),
  ],
  ["temprature", /not supported/, chat({ temprature: 0 })],
])("refuses %s: %s", (param, message, request) => {
  expect(refusal(request)).toMatchObject({ param, message: expect.stringMatching(message) });
});

test.each([
  ["nulls", chat({ max_tokens: null, stop: null, tools: null, audio: null })],
  ["fields that change nothing", chat({ user: "u", metadata: {}, store: false, modalities: ["text"] })],
  ["defaults that clients spell out", text({ best_of: 1, suffix: "", echo: false, length_penalty: 1 })],
  ["a 64-bit seed", text({ seed: 2 ** 63 })],
  [
    "a reply's message sent back",
    chat({
      messages: [{ role: "assistant", content: null, refusal: null, annotations: [], tool_calls: [] }],
    }),
  ],
])("accepts %s", (_name, request) => {
  expect(refusal(request)).toBeNull();
});

test("the limits can be moved", () => {
  expect(refusal(text({ logprobs: 21 }), { ...DEFAULT_LIMITS, maxTopLogprobs: 21 })).toBeNull();
  expect(refusal(text({ stop: ["a", "b"] }), { ...DEFAULT_LIMITS, maxStopStrings: 1 }).param).toBe("stop");
});

test("a body of any depth is refused without recursion", () => {
  const deep = JSON.parse(`${"[".repeat(200_000)}${"]".repeat(200_000)}`);
  expect(refusal(chat({ chat_template_kwargs: { deep } })).code).toBe("json_too_deep");
});

test.each([
  [chat, ChatBody],
  [text, CompletionBody],
])("any value in any field passes, or gets a short 400 that names the field (%#)", (make, schema) => {
  const field = fc.constantFrom(...Object.keys(schema.properties), "constructor", "best_of", "modalities");
  const value = fc.oneof(
    fc.jsonValue(),
    fc.string({ minLength: 500, maxLength: 600 }),
    fc.constant([{ toString: 1 }]),
  );
  const property = fc.property(field, value, (name, given) => {
    const error = refusal(make({ [name]: given }));
    if (!error) return;
    expect(error.message).toContain(name);
    expect(error.message.length).toBeLessThan(400);
  });
  fc.assert(property, { seed: 1, numRuns: 3000 });
});
