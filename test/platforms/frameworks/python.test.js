// Unmodified Python frameworks on their default models and routes, against one `plateau serve` with real weights.
import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { beforeAll, expect, test } from "vitest";
import { frameworkService } from "../../clients/framework-service.js";
import { pythonPath } from "../../support/python.js";

const PACKAGES = [
  "openai-agents==0.28.0",
  "instructor==1.18.0",
  "langchain-openai==1.8.11",
  "litellm==1.114.2",
  "openai==3.76.1",
];
const PARIS = expect.stringContaining("Paris");

const served = frameworkService();
let seen;
beforeAll(async () => {
  const script = fileURLToPath(new URL("frameworks.py", import.meta.url));
  const { stdout } = await promisify(execFile)(await pythonPath(PACKAGES), [script, served.url]);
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
  const vectors = await served.vectorsOf(["The tide is out.", "Déjà vu, 東京"]);
  expect(seen.langchain).toEqual({ text: PARIS, streamed: seen.langchain.text, parsed: "Paris", vectors });
});

test("LiteLLM reranks as a client of vLLM and of Cohere, and knows a context error", () => {
  expect(seen.litellm).toEqual({ best: [1, 1], refusal: "ContextWindowExceededError" });
});

test("the openai SDK creates, streams and parses responses", () => {
  expect(seen.openai).toEqual({ text: PARIS, streamed: seen.openai.text, parsed: "Paris" });
});
