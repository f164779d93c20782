// The default model on its trained weights, through the vendors' SDKs. It writes about ten tokens a second, so all is short.

import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { zodResponseFormat } from "openai/helpers/zod";
import { afterAll, beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { DEFAULT_MODEL } from "../../../dist/model/default-model.js";
import { ANTHROPIC_SDK, pythonPath } from "../../support/python.js";
import { startService } from "../../support/service.js";

const SLOW = { timeout: 900_000 };
/** The template prints the date. With that fixed, a greedy answer is the same on any day. */
const GREEDY = { model: "default", temperature: 0, chat_template_kwargs: { strftime_now: "2026-01-15" } };
const user = (content) => ({ role: "user", content });

let service;
let client;

beforeAll(async () => {
  const flags = ["--model-name", GREEDY.model, "--context", 1024, "--kv-tokens", 2048, "--slots", 4];
  service = await startService({ model: DEFAULT_MODEL, flags });
  client = new OpenAI({ baseURL: `${service.url}/v1`, apiKey: "none", maxRetries: 0 });
});
afterAll(() => service?.stop());

test("it does not think unless it is asked to", SLOW, async () => {
  const messages = [user("What is the capital of France? One word.")];
  const [{ message, finish_reason }] = (
    await client.chat.completions.create({ ...GREEDY, messages, max_tokens: 32 })
  ).choices;
  expect(message).toEqual({
    role: "assistant",
    content: expect.stringMatching(/^[^<]*Paris[^<]*$/),
    refusal: null,
  });
  expect(finish_reason).toBe("stop");
});

test("it calls one tool, gives the result to another, and answers from that", SLOW, async () => {
  const calls = [];
  const tool = (name, description, parameter, result) => ({
    type: "function",
    function: {
      name,
      description,
      parameters: { type: "object", properties: { [parameter]: { type: "string" } }, required: [parameter] },
      parse: JSON.parse,
      function(args) {
        calls.push([name, args]);
        return result;
      },
    },
  });
  const tools = [
    tool("get_home_city", "The city where a person lives.", "name", { city: "Lisbon" }),
    tool("get_weather", "The weather in a city.", "city", { celsius: 17 }),
  ];
  const messages = [user("Find the city where Ada lives. Then tell me the weather there.")];
  const runner = client.chat.completions.runTools(
    { ...GREEDY, messages, tools, parallel_tool_calls: false, max_tokens: 48, stream: true },
    { maxChatCompletions: 3 },
  );
  const answer = await runner.finalContent();
  expect(calls).toEqual([
    ["get_home_city", { name: "Ada" }],
    ["get_weather", { city: "Lisbon" }],
  ]);
  expect(answer).toMatch(/^[^<]*17[^<]*$/);
});

test("asked to think, it does, and then gives JSON that fits the schema", SLOW, async () => {
  const { choices, usage } = await client.chat.completions.parse({
    ...GREEDY,
    messages: [
      { role: "system", content: "Think in one short sentence. Answer in JSON." },
      user("What is 6 times 7?"),
    ],
    reasoning_effort: "low",
    response_format: zodResponseFormat(z.object({ product: z.number().int() }), "answer"),
    // A nudge towards </think>. The thinking then takes about 120 tokens.
    logit_bias: { 128003: 8 },
    max_tokens: 400,
  });
  const { parsed, reasoning_content: thought } = choices[0].message;
  expect(parsed).toEqual({ product: 42 });
  expect(thought).toMatch(/^[^<]+$/);
  expect(usage.completion_tokens_details.reasoning_tokens).toBeGreaterThan(2);
});

test("Anthropic's SDK for Node finishes a turn with a tool call", SLOW, async () => {
  const { messages: api } = new Anthropic({ baseURL: service.url, apiKey: "none", maxRetries: 0 });
  const input_schema = {
    type: "object",
    properties: { city: { enum: ["Paris", "Lima"] } },
    required: ["city"],
  };
  const messages = [user("How is the weather in Paris?")];
  const body = { ...GREEDY, messages, tools: [{ name: "weather", input_schema }], max_tokens: 48 };
  const { content } = await api.create(body);
  expect(content).toMatchObject([{ type: "tool_use", input: { city: "Paris" } }]);
  const result = { type: "tool_result", tool_use_id: content[0].id, content: "It is 17 degrees in Paris." };
  messages.push({ role: "assistant", content }, user([result]));
  expect((await api.create(body)).content[0].text).toContain("17");
});

test("so does its SDK for Python", SLOW, async () => {
  const script = fileURLToPath(new URL("../../clients/anthropic_turn.py", import.meta.url));
  const args = [script, service.url, "none", GREEDY.model, "auto"];
  const { stdout } = await promisify(execFile)(await pythonPath([ANTHROPIC_SDK]), args);
  expect(JSON.parse(stdout)).toEqual({ input: { city: "Paris" }, answer: expect.stringContaining("17") });
});
