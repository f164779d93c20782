// Calls that must compile against the package's types, and some that must not. Nothing here runs.
import type OpenAI from "openai";
import { type ChatReply, Client, type Engine, type Job, type JobSubmission } from "plateau-worker";

declare const chat: OpenAI.ChatCompletionCreateParams;
declare const completion: OpenAI.CompletionCreateParams;
declare const engine: Engine;
declare const storedId: string;
const client = new Client();

const { id } = await client.submit({ url: "/v1/chat/completions", body: chat });
const job = await client.wait(id);
if (job.result) job.result.choices[0].message.content satisfies string | null;
// @ts-expect-error A chat has no text.
job.result?.choices[0].text;
(await client.get<"/v1/completions">(storedId)).result?.choices[0].text satisfies string | undefined;

(await engine.chat(chat)) satisfies ChatReply;
await engine.complete(completion);
// @ts-expect-error A temperature is a number.
await client.submit({ url: "/v1/completions", body: { prompt: "Hi", temperature: "low" } });

const embedding = await client.submit({ url: "/v1/embeddings", body: { input: ["Hi"] } });
(await client.wait(embedding.id)).result?.data[0].index satisfies number | undefined;
for await (const { result } of client.list<"/v1/rerank">()) result?.results[0].relevance_score;

const asked = await client.ask({
  state: "Hi",
  questions: { rude: { type: "noul", instructions: "Is it rude?" } },
});
if (asked.answers.rude.type === "noul") asked.answers.rude.noul satisfies number;
// @ts-expect-error A choice needs criteria.
await engine.ask({ state: "Hi", questions: { tone: { type: "choice" } } });

// As programs for release 1 were written.
const submission: JobSubmission = { url: "/v1/completions", body: completion };
let polled = await client.submit({ url: "/v1/completions", body: { prompt: "Hi" } });
polled = await client.get(storedId);
const jobs: Job[] = [job, polled, await client.submit(submission)];
for (const { result } of jobs) if (result?.object === "chat.completion") result.choices[0].message;
submission.body.max_tokens;
for await (const { result } of client.list()) result?.choices[0].finish_reason;
for await (const event of client.events(storedId)) if (event.type === "chunk") event.chunk.choices;
