// Tool calls on the real engine: random weights for the formats, and a real model for a round trip.
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { modelContent, recipeOf } from "../../dist/check/models/generate.js";
import { writeGguf } from "../../dist/model/gguf/writer.js";
import { Engine } from "../../dist/runner/engine.js";
import { responseFormat } from "../grammar/machine.js";
import { expectValid } from "../grammar/validate.js";
import {
  bytesOf,
  only,
  openEngine,
  requestOf,
  sharedRunner,
  streamed,
  TINY,
  user,
} from "../support/engines.js";
import { realModel } from "../support/models.js";
import { variedTools } from "../support/schemas.js";
import { TEMPLATES, templateSource } from "./templates.js";

const ROOMY = { context: 4096, kvTokens: 8192 };
/** The tiny model's token for <tool_call>. */
const CALL_OPEN = 510;

const tool = (name, description, properties) => ({
  type: "function",
  function: {
    name,
    description,
    parameters: { type: "object", properties, required: Object.keys(properties) },
  },
});
const TOOLS = [
  tool("get_weather", "The weather in a city.", {
    city: { type: "string", maxLength: 12 },
    unit: { enum: ["C", "F"] },
  }),
  tool("roll_dice", "Rolls dice.", { count: { type: "integer", minimum: 1, maximum: 6 } }),
];
const named = (name) => ({ type: "function", function: { name } });
const ask = (fields) => ({ messages: user("Go on."), tools: TOOLS, max_tokens: 400, seed: 1, ...fields });

function expectCalls({ message, finish_reason }, tools = TOOLS) {
  expect(finish_reason).toBe("tool_calls");
  for (const { function: call } of message.tool_calls) {
    expectValid(tools.find((each) => each.function.name === call.name).function.parameters, call.arguments);
  }
  expect(new Set(message.tool_calls.map((call) => call.id)).size).toBe(message.tool_calls.length);
  return message.tool_calls;
}

/** Runs the body plain and streamed. Both, and the sum of the deltas, must agree. */
async function plainAndStreamed(engine, body) {
  const [plain] = (await engine.chat(body)).choices;
  const { choices } = await streamed(engine, body);
  const calls = [];
  for (const { index, id, function: part } of choices.flatMap(({ delta }) => delta.tool_calls ?? [])) {
    if (id) calls[index] = { name: part.name, arguments: "" };
    calls[index].arguments += part.arguments;
  }
  expect(calls).toEqual((plain.message.tool_calls ?? []).map((call) => call.function));
  expect(choices.map(({ delta }) => delta.content ?? "").join("")).toBe(plain.message.content ?? "");
  expect(choices.at(-1).finish_reason).toBe(plain.finish_reason);
  return plain;
}

function withResults(body, message, result) {
  const results = message.tool_calls.map(({ id }) => ({ role: "tool", tool_call_id: id, content: result }));
  return { ...body, messages: [...body.messages, message, ...results] };
}

async function promptOf(engine, body) {
  const [tokens] = await engine.promptTokens(requestOf(body));
  return engine.detokenize([...tokens]);
}

describe("in the Hermes format", () => {
  const engine = sharedRunner(Engine, async () => ROOMY);
  const choiceOf = async (fields) => (await engine.current.chat(ask(fields))).choices[0];
  /** Leans towards ending the turn, or towards another call. */
  const ending = (bias) => ({ [TINY.imEnd]: bias, [TINY.endOfText]: bias });

  test("the calls to 40 varied sets of tools are valid", async () => {
    const one = async (_, seed) => {
      const tools = variedTools(seed);
      const choice = await choiceOf({
        tools,
        seed,
        tool_choice: "required",
        parallel_tool_calls: false,
        max_tokens: 900,
      });
      expect(expectCalls(choice, tools)).toHaveLength(1);
      expect(choice.message.content).toBeNull();
    };
    await Promise.all(Array.from({ length: 40 }, one));
  });

  test("a named tool is called once, even by a model that would go on", async () => {
    const choice = await choiceOf({ tool_choice: named("roll_dice"), logit_bias: ending(-100) });
    expect(expectCalls(choice).map((call) => call.function.name)).toEqual(["roll_dice"]);
  });

  test("parallel calls stream as they are written", async () => {
    const counts = [];
    for (let seed = 0; seed < 8; seed++) {
      const body = ask({ tool_choice: "required", seed, max_tokens: 2000, logit_bias: ending(-0.5) });
      counts.push(expectCalls(await plainAndStreamed(engine.current, body)).length);
    }
    expect(Math.max(...counts)).toBeGreaterThan(1);
  });

  test("by default the model may write text, and then calls", async () => {
    const text = await choiceOf({ logit_bias: only(bytesOf("a")), max_tokens: 3 });
    expect(text).toMatchObject({ message: { content: "aaa" }, finish_reason: "length" });
    expect(text.message).not.toHaveProperty("tool_calls");

    const logit_bias = { ...only(bytesOf("abcdefgh")), [CALL_OPEN]: 97 };
    const both = await plainAndStreamed(
      engine.current,
      ask({ logit_bias, parallel_tool_calls: false, seed: 2 }),
    );
    expectCalls(both);
    expect(both.message.content).toMatch(/^[a-h]+$/);
  });

  test('with "none", the prompt has no tools and nothing is read as a call', async () => {
    const fields = { tool_choice: "none", logit_bias: only([CALL_OPEN]), max_tokens: 1 };
    expect((await choiceOf(fields)).message.content).toBe("<tool_call>");
    expect(await promptOf(engine.current, ask(fields))).not.toContain("roll_dice");
  });

  test("with a response_format too, the reply is calls or that JSON, whose text may quote a call", async () => {
    const fields = {
      response_format: responseFormat({ const: { a: "<tool_call>" } }),
      parallel_tool_calls: false,
    };
    expectCalls(await choiceOf({ ...fields, logit_bias: only([CALL_OPEN]) }));
    const json = await choiceOf({ ...fields, logit_bias: only(await engine.current.tokenize('{"')) });
    expect(json).toMatchObject({ message: { content: '{"a":"<tool_call>"}' }, finish_reason: "stop" });
  });

  test("a call that max_tokens cuts short ends with length, and no markup leaks", async () => {
    const body = ask({ tool_choice: named("roll_dice") });
    const { choices, usage } = await engine.current.chat(body);
    const whole = choices[0].message.tool_calls[0].function.arguments;
    for (let max_tokens = 1; max_tokens < usage.completion_tokens; max_tokens += 3) {
      const { message, finish_reason } = await plainAndStreamed(engine.current, { ...body, max_tokens });
      expect(finish_reason).toBe("length");
      expect(message.content ?? "").toBe("");
      expect(whole.startsWith(message.tool_calls?.[0].function.arguments ?? "")).toBe(true);
    }
  });

  test("each of n choices has its own calls, with logprobs too", async () => {
    const fields = { tool_choice: "required", parallel_tool_calls: false, n: 3, logprobs: true };
    const { choices } = await engine.current.chat(ask(fields));
    expect(new Set(choices.map((choice) => expectCalls(choice)[0].id)).size).toBe(3);
  });
});

/** A tiny model with a real model's template and control tokens. */
async function modelWithTemplateOf(name) {
  const controls = TEMPLATES[name];
  const shape = { layers: 1, width: 32, heads: 1, feedForwardWidth: 32, context: 4096 };
  const { metadata, tensors } = modelContent(
    recipeOf({ ...shape, vocabularySize: TINY.endOfText + controls.length }),
  );
  const tokens = [...metadata["tokenizer.ggml.tokens"].slice(0, TINY.endOfText), ...controls];
  const [text, control] = [1, 3];
  Object.assign(metadata, {
    "tokenizer.ggml.tokens": tokens,
    "tokenizer.ggml.token_type": Int32Array.from(tokens, (_, token) =>
      token < TINY.endOfText ? text : control,
    ),
    "tokenizer.ggml.bos_token_id": TINY.endOfText,
    "tokenizer.ggml.eos_token_id": TINY.endOfText,
    "tokenizer.chat_template": await templateSource(name),
  });
  const folder = await mkdtemp(join(tmpdir(), "plateau-tools-"));
  onTestFinished(() => rm(folder, { recursive: true }));
  await writeGguf(join(folder, "tiny.gguf"), metadata, tensors);
  return join(folder, "tiny.gguf");
}

test.each([
  "Qwen-Qwen2.5-7B-Instruct",
  "Qwen3-Coder",
  "meta-llama-Llama-3.1-8B-Instruct",
  "mistralai-Mistral-Nemo-Instruct-2407",
  "Mistral-Small-3.2-24B-Instruct-2506",
  "GLM-4.6",
  "google-gemma-4-31B-it",
  "LFM2.5-Instruct",
  "openbmb-MiniCPM5-1B",
])("%s: calls are made and streamed, and its template takes them back with their results", async (name) => {
  const engine = await openEngine({ ...ROOMY, model: await modelWithTemplateOf(name) });
  // Some templates write the date, and the model's answer would change with it.
  vi.setSystemTime("2026-01-15");
  onTestFinished(() => vi.useRealTimers());
  // Left to itself, a random model may go on calling for ever.
  const logit_bias = { [TINY.endOfText]: 6, [bytesOf("]")[0]]: 6 };
  for (let seed = 0; seed < 3; seed++) {
    const body = ask({
      tool_choice: "required",
      seed,
      max_tokens: 1500,
      temperature: 2,
      logit_bias,
      reasoning_effort: "none",
    });
    const choice = await plainAndStreamed(engine, body);
    const calls = expectCalls(choice);
    const prompt = await promptOf(
      engine,
      withResults({ ...body, max_tokens: 1 }, choice.message, "RESULT_17"),
    );
    const turn = prompt.slice(prompt.indexOf("Go on."));
    for (const call of calls) expect(turn).toContain(call.function.name);
    expect(turn.split("RESULT_17")).toHaveLength(calls.length + 1);
  }
});

describe("with SmolLM2", () => {
  test("a request with tools gets the bundled template, and any other its own", async () => {
    const engine = await openEngine({ model: await realModel(), ...ROOMY });
    expect(await promptOf(engine, ask({}))).toContain("<tools>");
    expect(await promptOf(engine, { messages: user("Hi") })).toContain("named SmolLM");
  });

  test("on the bundled template it calls a tool, and answers from the result", async () => {
    const chatTemplate = fileURLToPath(new URL("../../assets/templates/chatml-tools.jinja", import.meta.url));
    // With these weights and words, each token up to the result leads by over 1 nat, so no CPU's rounding turns it.
    const engine = await openEngine({ model: await realModel("F32"), chatTemplate });
    const body = ask({
      messages: user("How many degrees is it in Paris?"),
      tools: [TOOLS[0]],
      temperature: 0,
      max_tokens: 60,
    });
    const [choice] = (await engine.chat({ ...body, tool_choice: named("get_weather") })).choices;
    expect(JSON.parse(expectCalls(choice)[0].function.arguments).city).toBe("Paris");

    const next = {
      ...withResults(body, choice.message, "The weather in Paris is sunny, with 17 degrees."),
      tool_choice: "none",
      max_tokens: 24,
    };
    const [answer] = (await engine.chat(next)).choices;
    expect(answer.message.content).toMatch(/17|sunny/);
  });
});
