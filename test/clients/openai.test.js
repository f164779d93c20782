// The stock openai SDKs, for Node and Python, against `plateau serve` with real weights.
import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import OpenAI from "openai";
import { zodFunction, zodResponseFormat } from "openai/helpers/zod";
import { afterAll, beforeAll, expect, test } from "vitest";
import { z } from "zod";
import { user } from "../support/engines.js";
import { realModel } from "../support/models.js";
import { pythonPath } from "../support/python.js";
import { startService } from "../support/service.js";

const KEY = "key-of-the-sdk-tests";
const near = (path) => fileURLToPath(new URL(path, import.meta.url));
const ASK = { model: "smol", messages: user("What is the capital of France?"), temperature: 0 };

let service;
let client;
let python;

beforeAll(async () => {
  python = await pythonPath();
  const template = near("../../assets/templates/chatml-tools.jinja");
  service = await startService({
    model: await realModel(),
    flags: [
      "--model-name",
      "smol",
      "--api-key",
      KEY,
      "--chat-template",
      template,
      "--context",
      512,
      "--slots",
      2,
    ],
  });
  client = new OpenAI({ baseURL: `${service.url}/v1`, apiKey: KEY, maxRetries: 0 });
});
afterAll(() => service?.stop());

test("a streamed chat has the text, logprobs and usage of a plain one", async () => {
  const body = { ...ASK, max_completion_tokens: 12, logprobs: true, top_logprobs: 2 };
  const plain = await client.chat.completions.create(body);
  const streamed = await client.chat.completions
    .stream({ ...body, stream_options: { include_usage: true } })
    .finalChatCompletion();
  expect(plain.choices[0].message.content).toContain("Paris");
  expect(streamed).toMatchObject({ choices: plain.choices, usage: plain.usage });
  expect(plain.memory.retained_bytes).toBe(0);
});

test("a streamed text completion equals a plain one, sampled and with a stop string", async () => {
  const body = {
    model: "smol",
    prompt: "1, 2, 3, 4,",
    temperature: 0.3,
    seed: 5,
    stop: ", 8",
    max_tokens: 20,
  };
  let streamed = "";
  for await (const chunk of await client.completions.create({ ...body, stream: true })) {
    streamed += chunk.choices[0].text;
  }
  expect((await client.completions.create(body)).choices).toMatchObject([{ text: streamed }]);
  expect(streamed).toBe(" 5, 6, 7");
});

test("parse() gives an object of the Zod schema", async () => {
  const Capital = z.object({ city: z.string().max(20), coastal: z.boolean().nullable() });
  const { choices } = await client.chat.completions.parse({
    ...ASK,
    response_format: zodResponseFormat(Capital, "capital"),
  });
  expect(choices[0].message.parsed.city).toBe("Paris");
});

test("a tool is called, and its result reaches the answer", async () => {
  const parameters = z.object({ city: z.enum(["Paris", "Lima"]) });
  const messages = user("How is the weather in Paris?");
  const body = { ...ASK, messages, tools: [zodFunction({ name: "weather", parameters })] };
  const tool_choice = { type: "function", function: { name: "weather" } };
  const { message } = (await client.chat.completions.parse({ ...body, tool_choice })).choices[0];
  expect(message.tool_calls).toMatchObject([
    { function: { name: "weather", parsed_arguments: { city: "Paris" } } },
  ]);

  const result = {
    role: "tool",
    tool_call_id: message.tool_calls[0].id,
    content: "It is 17 degrees in Paris.",
  };
  messages.push(message, result);
  const answer = await client.chat.completions.create({ ...body, tool_choice: "none", max_tokens: 24 });
  expect(answer.choices[0].message.content).toContain("17");
});

test.each([false, true])("a refusal is the SDK's own error, with stream %s", async (stream) => {
  const error = await client.chat.completions
    .create({ ...ASK, max_tokens: 512, stream })
    .catch((cause) => cause);
  expect(error).toBeInstanceOf(OpenAI.BadRequestError);
  expect(error).toMatchObject({ code: "context_length_exceeded", param: "max_tokens" });
});

test("Python gets plain and streamed text, a Pydantic object, a tool round trip and a refusal", async () => {
  const { stdout } = await promisify(execFile)(python, [near("openai_calls.py"), service.url, KEY]);
  const seen = JSON.parse(stdout);
  expect(seen).toMatchObject({
    plain: expect.stringContaining("Paris"),
    streamed: seen.plain,
    parsed: { city: "Paris", country: { name: "France" } },
    arguments: { city: "Paris" },
    after_tool: expect.stringContaining("17"),
    refusal: ["context_length_exceeded", "max_tokens"],
  });
  expect(seen.streamed_tokens).toBeGreaterThan(0);
});
