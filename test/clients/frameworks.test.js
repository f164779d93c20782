// Unmodified frameworks on their default models and routes, against one `plateau serve` with real weights.
import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { createOpenAI } from "@ai-sdk/openai";
import { embedMany, generateText, Output, stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import { zodTextFormat } from "openai/helpers/zod";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { realEmbedder, realReranker } from "../support/encoders.js";
import { realModel } from "../support/models.js";
import { pythonPath } from "../support/python.js";
import { startService } from "../support/service.js";

const PACKAGES = [
  "openai-agents==0.28.0",
  "instructor==1.18.0",
  "langchain-openai==1.8.11",
  "litellm==1.114.2",
  "openai==3.76.1",
];
/** The names that the frameworks ask for when they are given none. */
const ALIASES = "gpt-4o-mini,gpt-3.5-turbo,gpt-5.6-luna,text-embedding-ada-002";
const QUESTION = "What is the capital of France?";
const Capital = z.object({ city: z.string().max(12) });
const PARIS = expect.stringContaining("Paris");

let service;
let client;
beforeAll(async () => {
  const others = ["--model", await realEmbedder("Q8_0"), "--model", `ranks=${await realReranker("Q8_0")}`];
  const flags = [...others, "--alias", ALIASES, "--context", 1024, "--slots", 2, "--default-max-tokens", 48];
  service = await startService({ model: await realModel(), flags });
  client = new OpenAI({ baseURL: `${service.url}/v1`, apiKey: "unused", maxRetries: 0 });
});
afterAll(() => service?.stop());

const vectorsOf = async (input) =>
  (await client.embeddings.create({ input })).data.map(({ embedding }) =>
    embedding.map((value) => expect.closeTo(value, 6)),
  );

describe("in Python", () => {
  let seen;
  beforeAll(async () => {
    const script = fileURLToPath(new URL("frameworks.py", import.meta.url));
    const { stdout } = await promisify(execFile)(await pythonPath(PACKAGES), [script, service.url]);
    seen = JSON.parse(/^RESULTS (.*)/m.exec(stdout)[1]);
  });

  test("the Agents SDK answers, streams, parses and runs a tool", () => {
    expect(seen.agents).toMatchObject({
      text: PARIS,
      streamed: seen.agents.text,
      parsed: "Paris",
      after_tool: expect.stringContaining("17"),
    });
    expect(seen.agents.asked).toEqual(["Paris"]);
  });

  test("instructor extracts, with a tool call", () => {
    expect(seen.instructor).toBe("Paris");
  });

  test("LangChain chats, and its token ids give the vectors of its texts", async () => {
    const vectors = await vectorsOf(["The tide is out.", "Déjà vu, 東京"]);
    expect(seen.langchain).toEqual({ text: PARIS, streamed: seen.langchain.text, parsed: "Paris", vectors });
  });

  test("LiteLLM reranks as a client of vLLM and of Cohere, and knows a context error", () => {
    expect(seen.litellm).toEqual({ best: [1, 1], refusal: "ContextWindowExceededError" });
  });

  test("the openai SDK creates, streams and parses responses", () => {
    expect(seen.openai).toEqual({ text: PARIS, streamed: seen.openai.text, parsed: "Paris" });
  });
});

test("the openai SDK for Node creates, streams and parses responses", async () => {
  const ask = { model: "gpt-4o-mini", input: QUESTION, temperature: 0 };
  const { output_text: text } = await client.responses.create(ask);
  expect(text).toEqual(PARIS);
  expect((await client.responses.stream(ask).finalResponse()).output).toMatchObject([
    { content: [{ text }] },
  ]);
  const { output_parsed } = await client.responses.parse({
    ...ask,
    text: { format: zodTextFormat(Capital, "capital") },
  });
  expect(output_parsed).toEqual({ city: "Paris" });

  const { id } = await client.responses.create({ ...ask, background: true });
  expect((await client.responses.stream({ response_id: id }).finalResponse()).output).toMatchObject([
    { content: [{ text }] },
  ]);
});

// Its telemetry is off unless an integration is registered.
test("Vercel's AI SDK answers, streams, parses, runs a tool, goes on from an answer and embeds", async () => {
  const openai = createOpenAI({ baseURL: `${service.url}/v1`, apiKey: "unused" });
  const settings = { model: openai("gpt-4o-mini"), temperature: 0, maxRetries: 0 };
  const first = await generateText({ ...settings, prompt: QUESTION });
  expect(first.text).toEqual(PARIS);
  expect(await streamText({ ...settings, prompt: QUESTION }).text).toBe(first.text);
  expect(
    (await generateText({ ...settings, prompt: QUESTION, output: Output.object({ schema: Capital }) }))
      .output,
  ).toEqual({ city: "Paris" });

  const messages = [
    { role: "user", content: QUESTION },
    ...first.response.messages,
    { role: "user", content: "And of Italy?" },
  ];
  const next = await generateText({ ...settings, messages });
  expect(next.usage.inputTokens).toBeGreaterThan(first.usage.totalTokens);

  const weather = tool({
    inputSchema: z.object({ city: z.enum(["Paris", "Lima"]) }),
    execute: ({ city }) => `It is 17 degrees in ${city}.`,
  });
  const { text, steps } = await generateText({
    ...{ ...settings, prompt: "How is the weather in Paris?", tools: { weather }, stopWhen: stepCountIs(2) },
    prepareStep: ({ stepNumber }) => ({
      toolChoice: stepNumber === 0 ? { type: "tool", toolName: "weather" } : "none",
    }),
  });
  expect([steps[0].toolCalls[0].input, text]).toEqual([{ city: "Paris" }, expect.stringContaining("17")]);

  const { embeddings } = await embedMany({
    model: openai.embedding("text-embedding-ada-002"),
    values: ["a", "b"],
  });
  expect(embeddings).toEqual(await vectorsOf(["a", "b"]));
});
