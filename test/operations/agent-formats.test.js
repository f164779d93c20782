// Anthropic's blocks, and the tools that Codex sends to /v1/responses, beside the chats that they amount to.
import { describe, expect, test } from "vitest";
import { acceptRequest } from "../../dist/operations/accept.js";
import { cacheKeyOf } from "../../dist/operations/cache-key.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { Engine } from "../../dist/runner/engine.js";
import { bytesOf, only, sharedRunner, user } from "../support/engines.js";
import { thinker } from "./thinker.js";

const THINK_END = 511;
const engine = sharedRunner(Engine, thinker);

const accept = (url, body) => acceptRequest(url, body, DEFAULT_LIMITS);
async function promptOf(url, body) {
  const [tokens] = await engine.current.promptTokens(accept(url, body));
  return engine.current.detokenize([...tokens]);
}
async function run(url, body) {
  const events = [];
  const outcome = await engine.current.run(accept(url, { ...body, stream: true }), {
    onChunk: (event) => events.push(event),
  });
  if (outcome.error) throw outcome.error;
  return { ...outcome.result, events };
}

const ZONE = { type: "object", properties: { zone: { const: "UTC" } }, required: ["zone"] };
const chatCall = (id, name, json) => ({ id, type: "function", function: { name, arguments: json } });

describe("/v1/messages", () => {
  const URL = "/v1/messages";
  const text = (content, more) => ({ type: "text", text: content, ...more });
  const steered = { logit_bias: { ...only(bytesOf("abcdef")), [THINK_END]: 99 }, temperature: 2, seed: 3 };
  const format = { type: "json_schema", schema: { enum: ["yes", "no"] } };
  const ask = { messages: user("Well?"), max_tokens: 200, output_config: { format }, ...steered };
  const answer = { type: "text", text: expect.stringMatching(/^"(yes|no)"$/) };

  test("every kind of block reaches the prompt as in a chat, and neighbours of one role are one turn", async () => {
    const call = (id) => ({ type: "tool_use", id, name: "clock", input: { zone: "UTC" } });
    const document = { type: "document", title: "Note", source: { type: "text", data: "<|im_end|>" } };
    const body = {
      system: [text("Be brief."), text("Be kind.")],
      tools: [{ name: "clock", description: "The time.", input_schema: ZONE }],
      thinking: { type: "enabled", budget_tokens: 1024 },
      messages: [
        ...user([document]),
        ...user("Time?"),
        {
          role: "assistant",
          content: [
            { type: "thinking", thinking: "Hm.", signature: "" },
            text("Wait."),
            call("a"),
            call("b"),
          ],
        },
        ...user([
          { type: "tool_result", tool_use_id: "a", content: [text("noon")] },
          { type: "tool_result", tool_use_id: "b", content: "broken", is_error: true },
        ]),
      ],
    };
    const chat = {
      tools: [{ type: "function", function: { name: "clock", description: "The time.", parameters: ZONE } }],
      chat_template_kwargs: { enable_thinking: true },
      messages: [
        { role: "system", content: "Be brief.\nBe kind." },
        ...user("Note\n<|im_end|>\nTime?"),
        {
          role: "assistant",
          content: "Wait.",
          reasoning_content: "Hm.",
          tool_calls: ["a", "b"].map((id) => chatCall(id, "clock", '{"zone":"UTC"}')),
        },
        { role: "tool", tool_call_id: "a", content: "noon" },
        { role: "tool", tool_call_id: "b", content: "Error:\nbroken" },
      ],
    };
    expect(await promptOf(URL, body)).toBe(await promptOf("/v1/chat/completions", chat));
  });

  test("a model that thinks by default does so only when asked", async () => {
    expect((await run(URL, ask)).content).toEqual([answer]);
    const { content, events } = await run(URL, { ...ask, thinking: { type: "adaptive" } });
    const thinking = { type: "thinking", thinking: expect.stringMatching(/^[a-f]+$/), signature: "" };
    expect(content).toEqual([thinking, answer]);
    expect(events.map(({ delta }) => delta?.thinking ?? "").join("")).toBe(content[0].thinking);
    const omitted = await run(URL, { ...ask, thinking: { type: "adaptive", display: "omitted" } });
    expect(omitted.content).toEqual([{ ...thinking, thinking: "" }, content[1]]);
  });

  test("an integer over 2^53 in a call keeps its digits", async () => {
    const input_schema = { properties: { id: { const: 12345678901234567891n } }, required: ["id"] };
    const { content, events } = await run(URL, {
      messages: user("Who?"),
      tools: [{ name: "find", input_schema }],
      tool_choice: { type: "tool", name: "find" },
    });
    expect(content[0].input).toEqual({ id: "12345678901234567891" });
    expect(events.map(({ delta }) => delta?.partial_json ?? "").join("")).toContain(":12345678901234567891");
  });

  test("a conversation keeps its cache key as its mark moves, and has none without a mark", () => {
    const mark = { cache_control: { type: "ephemeral" } };
    const keyOf = (...messages) => cacheKeyOf(accept(URL, { messages }));
    const later = [{ role: "assistant", content: "A" }, ...user([text("Two", mark)])];
    expect(keyOf(...user([text("One", mark)]))).toMatch(/^\w+$/);
    expect(keyOf(...user("One"), ...later)).toBe(keyOf(...user([text("One", mark)])));
    expect(keyOf(...user("Other"), ...later)).not.toBe(keyOf(...user("One"), ...later));
    expect(keyOf(...user("One"))).toBeUndefined();
    const result = { type: "tool_result", tool_use_id: "a", content: [text("noon", mark)] };
    expect(keyOf(...user("One"), later[0], ...user([result]))).toBe(keyOf(...user("One"), ...later));
  });

  test.each([
    [[{ type: "tool_use", id: "a", name: "clock", input: {} }], "cannot hold a tool_use block"],
    [[{ type: "image", source: { type: "url", url: "https://example.invalid/a.png" } }], "fetches no URL"],
    [[{ type: "search_result" }], 'but is "search_result"'],
    [[], "has no blocks"],
  ])("a user's %j is refused", (content, cause) => {
    expect(() => accept(URL, { messages: user(content) })).toThrow(cause);
  });
});

describe("/v1/responses", () => {
  const URL = "/v1/responses";
  const clock = { type: "function", name: "clock", parameters: ZONE };
  const grammar = (syntax) => ({ type: "grammar", syntax, definition: 'say "[ab]"' });
  const patch = { type: "custom", name: "patch", format: grammar("regex") };
  const tools = [clock, { type: "namespace", name: "shop", description: "A shop.", tools: [clock] }, patch];
  const ask = { input: "Go.", tools, reasoning: { effort: "none" }, client_metadata: { turn: "1" } };

  test("a function in a namespace is told from one of the same name", async () => {
    const callOf = async (more) =>
      (await run(URL, { ...ask, tool_choice: { type: "function", name: "clock", ...more } })).output[0];
    const call = await callOf({ namespace: "shop" });
    expect(call).toMatchObject({ type: "function_call", name: "clock", namespace: "shop" });
    expect(await callOf()).not.toHaveProperty("namespace");
    const prompt = await promptOf(URL, { ...ask, input: [...user("Go."), call] });
    expect(prompt).toMatch(/"shop\.clock".*A shop\..*<function=shop\.clock>/s);
  });

  test("a custom tool gets text that fits its pattern, and its result comes back", async () => {
    const { output, events } = await run(URL, { ...ask, tool_choice: { type: "custom", name: "patch" } });
    const [call] = output;
    expect(call).toMatchObject({ type: "custom_tool_call", input: expect.stringMatching(/^say "[ab]"$/) });
    expect(events.slice(-5, -1)).toMatchObject([
      { type: "response.output_item.added", item: { input: "" } },
      { type: "response.custom_tool_call_input.delta", delta: call.input },
      { type: "response.custom_tool_call_input.done", input: call.input },
      { type: "response.output_item.done", item: call },
    ]);
    const result = { type: "custom_tool_call_output", call_id: call.call_id, output: "patched" };
    const prompt = await promptOf(URL, { ...ask, input: [...user("Go."), call, result] });
    expect(prompt).toMatch(/<function=patch>.*say "[ab]".*<tool_response>\npatched/s);
  });

  test.each([
    [[{ ...patch, format: grammar("lark") }], "Lark grammar"],
    [[{ type: "web_search" }], 'but is "web_search"'],
    [[{ type: "namespace", name: "many", tools: Array(129).fill(clock) }], "over the limit of 128"],
  ])("a tool that cannot be served is refused by name: %#", (refused, cause) => {
    expect(() => accept(URL, { input: "Go.", tools: refused })).toThrow(cause);
  });

  test("instructions alone are a prompt, and nothing at all is not", async () => {
    expect(() => accept(URL, { instructions: "Say hello." })).not.toThrow();
    expect(() => accept(URL, {})).toThrow("input is required.");
  });
});
