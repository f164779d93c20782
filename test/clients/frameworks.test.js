// Unmodified Node frameworks on their default models and routes, against one `plateau serve` with real weights.
import { createOpenAI } from "@ai-sdk/openai";
import { embedMany, generateText, Output, stepCountIs, streamText, tool } from "ai";
import { zodTextFormat } from "openai/helpers/zod";
import { expect, test } from "vitest";
import { z } from "zod";
import { until } from "../support/processes.js";
import { frameworkService } from "./framework-service.js";

const QUESTION = "What is the capital of France?";
const Capital = z.object({ city: z.string().max(12) });
const PARIS = expect.stringContaining("Paris");

const served = frameworkService();

test("the openai SDK for Node creates, streams and parses responses", async () => {
  const { client } = served;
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
  const openai = createOpenAI({ baseURL: `${served.url}/v1`, apiKey: "unused" });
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
  expect(embeddings).toEqual(await served.vectorsOf(["a", "b"]));
});

test("under the name of an OpenAI model, token ids are OpenAI's, in a call and in a batch", async () => {
  const { client } = served;
  // What LangChain's OpenAIEmbeddings sends for this text. The model has tokens with these ids too.
  const body = { model: "text-embedding-ada-002", input: [[15339, 1917]] };
  const vectors = await served.vectorsOf(["hello world"]);
  expect((await client.embeddings.create(body)).data.map(({ embedding }) => embedding)).toEqual(vectors);

  const row = JSON.stringify({ custom_id: "a", method: "POST", url: "/v1/embeddings", body });
  const file = await client.files.create({ file: new File([row], "in.jsonl"), purpose: "batch" });
  const batch = { input_file_id: file.id, endpoint: "/v1/embeddings", completion_window: "24h" };
  const { id } = await client.batches.create(batch);
  await until(async () => (await client.batches.retrieve(id)).status === "completed");
  const { response } = await (
    await client.files.content((await client.batches.retrieve(id)).output_file_id)
  ).json();
  expect(response.body.data.map(({ embedding }) => embedding)).toEqual(vectors);
});

test("a rerank of no documents completes, though nothing reaches the engine", async () => {
  const reply = await served.client.post("/rerank", { body: { query: QUESTION, documents: [] } });
  expect(reply.results).toEqual([]);
});
