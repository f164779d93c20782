// Reasoning models: their published templates, on generated weights. test/platforms/default-model has a trained one.
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { ChatTemplate } from "../../dist/prompt/chat-template.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { StructuredOutput } from "../../dist/tools/structured-output.js";
import { Machine } from "../grammar/machine.js";
import { expectValid } from "../grammar/validate.js";
import { scratchFolder } from "../model/scratch.js";
import { Dice } from "../support/dice.js";
import { bytesOf, only, openEngine, requestOf, streamed, user } from "../support/engines.js";
import { generatedModel } from "../support/models.js";
import { variedTools } from "../support/schemas.js";
import { byteTokens, byteVocabulary, HARMONY, templateSource } from "./templates.js";

/** Each template's control tokens, and what its model writes before and after its thinking. */
const MODELS = {
  "Qwen-Qwen3-0.6B": [["<|im_end|>"], "<think>\n", "\n</think>\n\n"],
  "Qwen3.5-4B": [["<|im_end|>"], "", "\n</think>\n\n"],
  "deepseek-ai-DeepSeek-R1-Distill-Llama-8B": [["<｜end▁of▁sentence｜>"], "", "\n</think>\n\n"],
  "GLM-4.7-Flash": [["<|user|>", "<think>", "</think>"], "", "</think>"],
  "HuggingFaceTB-SmolLM3-3B": [["<|im_end|>"], "<think>\n", "\n</think>\n"],
  "MiniMax-M3": [["[e~["], "<mm:think>", "</mm:think>"],
  "mistralai-Ministral-3-14B-Reasoning-2512": [["</s>", "[THINK]", "[/THINK]"], "[THINK]", "[/THINK]"],
  "google-gemma-4-31B-it": [["<turn|>", "<|channel>", "<channel|>"], "<|channel>thought\n", "<channel|>"],
  "openai-gpt-oss-120b": [
    HARMONY,
    "<|channel|>analysis<|message|>",
    "<|end|><|start|>assistant<|channel|>final<|message|>",
  ],
  "Apriel-1.6-15b-Thinker-fixed": [["<|end|>"], "", "\n[BEGIN FINAL RESPONSE]\n"],
  "LFM2.5-8B-A1B": [["<|im_end|>"], "<think>", "</think>"],
  "openbmb-MiniCPM5-1B": [["<|im_end|>"], "", "\n</think>\n\n"],
  "NVIDIA-Nemotron-Nano-v2": [["<SPECIAL_12>"], "", "\n</think>\n\n"],
  "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": [["<|im_end|>"], "", "\n</think>\n"],
  "Apertus-8B-Instruct": [
    ["<|assistant_end|>", "<|inner_prefix|>", "<|inner_suffix|>"],
    "<|inner_prefix|>",
    "<|inner_suffix|>",
  ],
  "Kimi-K3": [
    ["<|end_of_msg|>", "<|open|>", "<|close|>", "<|sep|>"],
    "",
    "<|close|>think<|sep|><|open|>response<|sep|>",
  ],
  "MiMo-VL": [["<|im_end|>"], "<think>\n", "\n</think>\n"],
  "MiniMax-M1": [["<end_of_sentence>"], "<think>\n", "\n</think>\n\n"],
};
const THOUGHT = 'Größe < 3, so {"a": [1.\n\nOr </thin> à';

async function modelOf(name, fields) {
  const [controls, open, close] = MODELS[name];
  const vocabulary = byteVocabulary(controls);
  const template = new ChatTemplate(await templateSource(name), {
    specialTokens: vocabulary.specialTokens,
    maxJsonDepth: 8,
  });
  const tokensOf = (text) => byteTokens(text, controls);
  const body = { messages: user("Go on."), reasoning_effort: "high", ...fields };
  const prompt = (await template.parts(body)).flatMap((part) =>
    typeof part === "string" ? bytesOf(part) : part,
  );
  const output = new StructuredOutput(template, vocabulary, DEFAULT_LIMITS);
  const { grammar, newParser } = await output.structureOf(body, Int32Array.from(prompt));

  /** A text or its tokens, in runs of random lengths. */
  function parse(text, dice, onDelta) {
    const parser = newParser();
    const whole = { reasoning: "", content: "" };
    for (
      let left = typeof text === "string" ? tokensOf(text) : [...text], settledBytes = 0;
      left.length > 0;
    ) {
      const tokens = left.splice(0, dice.int(1, 9));
      settledBytes += tokens.filter((token) => token < 256).length;
      const { reasoning, content } = parser.read({
        tokens,
        settledBytes,
        finish: left.length === 0 ? "stop" : null,
      });
      whole.reasoning += reasoning;
      whole.content += content;
      onDelta?.({ reasoning, content });
    }
    return { ...whole, calls: parser.calls, thinkingTokens: parser.reasoningTokens };
  }
  const accepts = (text) =>
    new Machine(grammar).accepts(tokensOf(text).map((token) => (token < 256 ? token : 256 + token)));
  const walk = (dice) =>
    new Machine(grammar).walk(dice).map((symbol) => (symbol < 256 ? symbol : symbol - 256));
  return { open, close, parse, accepts, walk, tokensOf };
}

describe.each(Object.keys(MODELS))("%s", (name) => {
  test("thinking comes apart from the answer, however it is cut into runs", async () => {
    const { open, close, parse, tokensOf } = await modelOf(name);
    for (let seed = 0; seed < 20; seed++) {
      expect(parse(`${open}${THOUGHT}${close}It is à 4.`, new Dice(seed))).toMatchObject({
        reasoning: THOUGHT,
        content: "It is à 4.",
        thinkingTokens: tokensOf(open + THOUGHT + close.trimEnd()).length,
      });
    }
    expect(parse(`${open}Cut sho`, new Dice(1))).toMatchObject({ reasoning: "Cut sho", content: "" });
  });

  test("a schema starts when the thinking ends", async () => {
    const { open, close, accepts } = await modelOf(name, { guided_json: { enum: ["yes"] } });
    const replies = [`${THOUGHT}${close}"yes"`, `${THOUGHT}${close}"no"`, THOUGHT];
    expect(replies.map((reply) => accepts(open + reply))).toEqual([true, false, false]);
  });
});

test("half a character at the end of the thinking comes before the answer, and not in the middle of it", async () => {
  const { close, parse, tokensOf } = await modelOf("Qwen3.5-4B");
  const tokens = [...tokensOf("Hm"), 0xc3, ...tokensOf(`${close}It is certainly 4.`)];
  for (let seed = 0; seed < 20; seed++) {
    const deltas = [];
    expect(parse(tokens, new Dice(seed), (delta) => deltas.push(delta)).reasoning).toBe("Hm\ufffd");
    const lastThought = deltas.findLastIndex((delta) => delta.reasoning);
    expect(lastThought).toBeLessThanOrEqual(deltas.findIndex((delta) => delta.content));
  }
});

test("a model may answer with no thinking, unless the prompt has begun it", async () => {
  const dice = new Dice(1);
  expect((await modelOf("Qwen-Qwen3-0.6B")).parse("<b>4", dice)).toMatchObject({
    reasoning: "",
    content: "<b>4",
    thinkingTokens: 0,
  });
  expect((await modelOf("openai-gpt-oss-120b")).parse("<|channel|>final<|message|>4", dice).content).toBe(
    "4",
  );
  const choice = { guided_choice: ["4"] };
  expect((await modelOf("Qwen-Qwen3-0.6B", choice)).accepts("4")).toBe(true);
  expect((await modelOf("Qwen3.5-4B", choice)).accepts("4")).toBe(false);
  expect((await modelOf("Qwen3.5-4B", { ...choice, reasoning_effort: "none" })).accepts("4")).toBe(true);
});

test.each(["high", "none"])(
  "the words in Kimi K3's closing marks are not content, at an effort of %s",
  async (effort) => {
    const { close, parse } = await modelOf("Kimi-K3", { reasoning_effort: effort });
    const reply = `${effort === "high" ? `Hm.${close}` : ""}It is 4.<|close|>response<|sep|><|close|>message<|sep|>`;
    for (let seed = 0; seed < 20; seed++) expect(parse(reply, new Dice(seed)).content).toBe("It is 4.");
  },
);

describe("gpt-oss", () => {
  const NEXT = "<|end|><|start|>assistant";
  const ANALYSIS = `<|channel|>analysis<|message|>Hm.${NEXT}`;

  test.each(["final <|constrain|>json", "final<|constrain|>JSON", "final json"])(
    "the answer follows the header %s, with or without thinking or a schema",
    async (channel) => {
      const { parse, accepts, tokensOf } = await modelOf("openai-gpt-oss-120b", {
        guided_json: { enum: [[4]] },
      });
      const header = `<|channel|>${channel}<|message|>`;
      for (let seed = 0; seed < 20; seed++) {
        expect(parse(`${ANALYSIS}${header}[4]`, new Dice(seed))).toMatchObject({
          reasoning: "Hm.",
          content: "[4]",
          thinkingTokens: tokensOf(ANALYSIS + header).length,
        });
        expect(parse(`${header}[4]`, new Dice(seed))).toMatchObject({ content: "[4]", thinkingTokens: 0 });
      }
      for (const lead of [header, ANALYSIS + header])
        expect([accepts(`${lead}[4]`), accepts(`${lead}[5]`)]).toEqual([true, false]);
    },
  );

  test("messages on other channels are thinking, and no part of a header is text", async () => {
    const { parse } = await modelOf("openai-gpt-oss-120b");
    const reply = `<|channel|>commentary<|message|>Plan.${NEXT}${ANALYSIS}<|channel|>commentary to=assistant<|channel|>final<|message|>4`;
    for (let seed = 0; seed < 20; seed++) {
      expect(parse(reply, new Dice(seed))).toMatchObject({ reasoning: "Plan.\n\nHm.", content: "4" });
      expect(parse(`${ANALYSIS}<|channel|>fin`, new Dice(seed))).toMatchObject({
        reasoning: "Hm.",
        content: "",
      });
    }
  });

  const parameters = { type: "object", properties: { at: { type: "array" } }, required: ["at"] };
  const tools = ["look", "look_up"].map((name) => ({ type: "function", function: { name, parameters } }));
  const callTo = (name) =>
    `<|channel|>commentary to=functions.${name} <|constrain|>json<|message|>{"at":[1]}`;

  test.each([
    [
      "as the model writes it",
      '<|channel|>commentary to=functions.look <|constrain|>json<|message|>{"at":["a",1]}',
    ],
    ["as the template writes it", ' to=functions.look<|channel|>commentary json<|message|>{"at": ["a", 1]}'],
    ["on the analysis channel", '<|channel|>analysis to=functions.look<|message|>{"at":["a",1]}'],
  ])("a call %s is allowed and read, with or without thinking", async (_how, call) => {
    const { parse, accepts } = await modelOf("openai-gpt-oss-120b", { tools });
    const calls = [{ function: { name: "look", arguments: call.slice(call.indexOf("{")) } }];
    const leads = {
      "": "",
      "Hm.": ANALYSIS,
      "Hm.\n\nI will look.": `${ANALYSIS}<|channel|>commentary<|message|>I will look.${NEXT}`,
    };
    for (const [reasoning, lead] of Object.entries(leads)) {
      expect(accepts(lead + call)).toBe(true);
      for (let seed = 0; seed < 20; seed++)
        expect(parse(lead + call, new Dice(seed))).toMatchObject({ reasoning, content: "", calls });
    }
  });

  test("tool_choice and a schema narrow what may follow the thinking", async () => {
    const replies = [
      "<|channel|>final<|message|>No.",
      "<|channel|>final<|message|>4",
      ...["look", "look_up", "other"].map(callTo),
    ];
    const allowed = async (fields) => {
      const { accepts } = await modelOf("openai-gpt-oss-120b", { tools, ...fields });
      return replies.map((reply) => accepts(ANALYSIS + reply));
    };
    expect(await allowed({})).toEqual([true, true, true, true, false]);
    expect(await allowed({ guided_json: { type: "integer" } })).toEqual([false, true, true, true, false]);
    expect(await allowed({ tool_choice: "required" })).toEqual([false, false, true, true, false]);
    expect(await allowed({ tool_choice: tools[1] })).toEqual([false, false, false, true, false]);
  });

  test("whatever the grammar allows is one valid call, however it is cut up", async () => {
    for (let seed = 0; seed < 30; seed++) {
      const dice = new Dice(seed);
      const tools = variedTools(seed);
      const { walk, parse } = await modelOf("openai-gpt-oss-120b", { tools, tool_choice: "required" });
      const tokens = walk(dice);
      const [one, other] = [0, 1].map(() => {
        const { calls, ...rest } = parse(tokens, dice);
        return { ...rest, calls: calls.map((call) => call.function) };
      });
      expect(one).toEqual({ ...other, content: "", calls: [other.calls[0]] });
      const { name, arguments: args } = one.calls[0];
      expectValid(tools.find((tool) => tool.function.name === name).function.parameters, args);
    }
  });
});

test("a call follows the thinking, which may itself speak of calls", async () => {
  const tools = [{ type: "function", function: { name: "clock" } }];
  const { accepts, parse } = await modelOf("Qwen-Qwen3-0.6B", { tools, tool_choice: "required" });
  const reply =
    '<think>\nUse <tool_call> now.\n</think>\n\n<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>';
  expect(accepts(reply)).toBe(true);
  expect(parse(reply, new Dice(2))).toMatchObject({
    reasoning: "Use <tool_call> now.",
    content: "",
    calls: [{ function: { name: "clock" } }],
  });
});

describe("in the engine", () => {
  const CLOSE = 511;
  async function engineWith(name) {
    const chatTemplate = join(scratchFolder(), "template.jinja");
    await writeFile(chatTemplate, await templateSource(name));
    return openEngine({
      model: await generatedModel({ name: "thinker", vocabulary: "thinking" }),
      chatTemplate,
    });
  }
  const steered = { logit_bias: { ...only(bytesOf("abcdef")), [CLOSE]: 99 }, temperature: 2, seed: 3 };

  test("a chat and a response give the thinking and then the schema's answer, streamed too", async () => {
    const engine = await engineWith("Qwen3.5-4B");
    const schema = { enum: ["yes", "no"] };
    const body = { messages: user("Well?"), guided_json: schema, ...steered };
    const { choices, usage } = await engine.chat({ ...body, confidence: true });
    const { reasoning_content: thought, content } = choices[0].message;
    expect([thought, content]).toEqual([
      expect.stringMatching(/^[a-f]+$/),
      expect.stringMatching(/^"(yes|no)"$/),
    ]);
    expect(usage.completion_tokens_details.reasoning_tokens).toBe(thought.length + 1);
    expect(Object.keys(choices[0].confidence[""])).toEqual(schema.enum);

    const deltas = (await streamed(engine, body)).choices.map(({ delta }) => delta);
    expect(
      ["reasoning_content", "content"].map((field) => deltas.map((delta) => delta[field] ?? "").join("")),
    ).toEqual([thought, content]);

    const { output } = await engine.respond({
      input: "Well?",
      text: { format: { type: "json_schema", schema } },
      ...steered,
    });
    expect(output).toMatchObject([
      { type: "reasoning", content: [{ text: thought }] },
      { type: "message", content: [{ text: content }] },
    ]);
  });

  test("earlier thinking and the effort reach the template, under either name", async () => {
    const promptOf = async (engine, body) =>
      engine.detokenize([...(await engine.promptTokens(requestOf(body)))[0]]);
    const qwen = await engineWith("Qwen-Qwen3-0.6B");
    const tool_calls = [{ id: "c1", type: "function", function: { name: "clock", arguments: "{}" } }];
    for (const field of ["reasoning_content", "reasoning"]) {
      const messages = [
        ...user("Time?"),
        { role: "assistant", [field]: "I should look.", tool_calls },
        { role: "tool", content: "noon" },
      ];
      expect(await promptOf(qwen, { messages })).toContain("<think>\nI should look.\n</think>");
    }
    const harmony = await engineWith("openai-gpt-oss-120b");
    expect(await promptOf(harmony, { messages: user("Hi"), reasoning_effort: "low" })).toContain(
      "Reasoning: low",
    );
  });
});
