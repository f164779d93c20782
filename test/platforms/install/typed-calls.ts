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

// A job whose URL is not known may be of any kind.
const submission: JobSubmission = { url: "/v1/completions", body: completion };
const jobs: Job[] = [job, embedding, await client.get(storedId), await client.submit(submission)];
for (const { result } of jobs) if (result && "choices" in result) result.choices[0].finish_reason;
// @ts-expect-error It may be an embedding.
(await client.get(storedId)).result?.choices;
// @ts-expect-error An embedding has no messages.
await client.submit({ url: "/v1/embeddings", body: chat });

let polled = await client.submit({ url: "/v1/completions", body: { prompt: "Hi" } });
polled = await client.get(storedId);
polled.result?.choices[0].text satisfies string | undefined;
for await (const event of client.events(polled.id)) if (event.type === "chunk") event.chunk.choices[0].text;
