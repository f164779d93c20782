// What a model is shown: thinking switched off, markup that users quote, and the calls that a template would drop.
import { readdir, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { describe, expect, test } from "vitest";
import { llamaSource } from "../../dist/addon/llama-source.js";
import { compileTemplate } from "../../dist/jinja/template.js";
import { ChatTemplate } from "../../dist/prompt/chat-template.js";
import { Prompter } from "../../dist/prompt/prompter.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { CHATS } from "../jinja/chats.js";
import { scratchFolder } from "../model/scratch.js";
import { openEngine, requestOf, user } from "../support/engines.js";
import { generatedModel } from "../support/models.js";
import { byteVocabulary, GEMMA, HARMONY, TEMPLATES, templateSource } from "./templates.js";

/** A prompter over a vocabulary of bytes, whose prompts are given as text. */
async function promptsOf(name, controls = TEMPLATES[name] ?? ["<|im_end|>"]) {
  const vocabulary = byteVocabulary(controls);
  const tokenize = async (parts) =>
    Int32Array.from(parts.flatMap((part) => (typeof part === "string" ? [...Buffer.from(part)] : part)));
  const session = { vocabulary, tokenize, facts: { bos: null, eos: 256 } };
  const prompter = new Prompter(
    session,
    { chatTemplate: await templateSource(name), limits: DEFAULT_LIMITS },
    8192,
  );
  return {
    chat: async (body) => vocabulary.spell((await prompter.chatPrompt(body)).prompt),
    answer: async (body) => vocabulary.spell((await prompter.answerPrompt(body)).prompt),
  };
}

const call = (id, name, args = {}) => ({
  id,
  type: "function",
  function: { name, arguments: JSON.stringify(args) },
});
const result = (tool_call_id, content) => ({ role: "tool", tool_call_id, content });
const tools = ["clock", "dice"].map((name) => ({ type: "function", function: { name } }));

describe("with thinking off, the answer comes next", () => {
  test.each([
    ["Qwen-Qwen2.5-7B-Instruct", "assistant\n"],
    ["Qwen3.5-4B", "assistant\n<think>\n\n</think>\n\n"],
    ["HuggingFaceTB-SmolLM3-3B", "assistant\n<think>\n\n</think>\n"],
    ["google-gemma-4-31B-it", "<|turn>model\n<|channel>thought\n<channel|>"],
    ["Apertus-8B-Instruct", "<|user_end|><|assistant_start|>"],
    ["Kimi-K3", "<|sep|><|open|>response<|sep|>", ["<|end_of_msg|>", "<|open|>", "<|close|>", "<|sep|>"]],
    // These have no switch.
    ["NVIDIA-Nemotron-Nano-v2", "Assistant\n<think>\n\n</think>\n\n"],
    ["deepseek-ai-DeepSeek-R1-Distill-Llama-8B", "<｜Assistant｜><think>\n\n</think>\n\n"],
    ["LFM2.5-8B-A1B", "assistant\n<think></think>"],
    ["openai-gpt-oss-120b", "<|start|>assistant<|channel|>final<|message|>", HARMONY],
  ])("%s", async (name, end, controls) => {
    const { chat, answer } = await promptsOf(name, controls);
    const messages = user("Well?");
    for (const prompt of [await answer({ messages }), await chat({ messages, reasoning_effort: "none" })])
      expect(prompt.slice(-end.length)).toBe(end);
  });

  test("even where the chat itself asks for thinking", async () => {
    const { answer } = await promptsOf("HuggingFaceTB-SmolLM3-3B");
    const messages = [{ role: "system", content: "/think" }, ...user("Well?")];
    expect(await answer({ messages })).toMatch(/assistant\n<think>\n\n<\/think>\n\n$/);
  });

  test("but gpt-oss keeps its channels for calls, and a message that is continued is left alone", async () => {
    const none = { reasoning_effort: "none", messages: user("Well?") };
    expect(await (await promptsOf("openai-gpt-oss-120b", HARMONY)).chat({ ...none, tools })).toMatch(
      /assistant$/,
    );
    const messages = [...none.messages, { role: "assistant", content: "It is" }];
    const { chat } = await promptsOf("LFM2.5-8B-A1B");
    expect(await chat({ ...none, messages, continue_final_message: true })).toMatch(/It is$/);
  });
});

test.each([
  "Qwen-Qwen3-0.6B",
  "Qwen3.5-4B",
  "GLM-4.7-Flash",
  "NVIDIA-Nemotron-Nano-v2",
  "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
])("%s still thinks by default", async (name) => {
  const { chat } = await promptsOf(name);
  const messages = user("Well?");
  expect(await chat({ messages })).toBe(await chat({ messages, reasoning_effort: "high" }));
  expect(await chat({ messages })).not.toBe(await chat({ messages, reasoning_effort: "none" }));
});

async function publishedTemplates() {
  const files = await readdir(join(await llamaSource(), "models", "templates"));
  return files.filter((file) => file.endsWith(".jinja")).map((file) => basename(file, ".jinja"));
}

test("over the sample chats, only a few templates are adapted, and only where they need it", async () => {
  const now = new Date(0);
  const textOf = (render, chat) => {
    try {
      return render(chat, now);
    } catch {
      return null;
    }
  };
  const adapted = {};
  for (const name of await publishedTemplates()) {
    const source = await templateSource(name);
    const [plain, template] = [compileTemplate(source), new ChatTemplate(source, { specialTokens: [] })];
    const changed = Object.entries(CHATS).filter(
      ([, chat]) => textOf(plain, chat) !== textOf(template.render.bind(template), chat),
    );
    if (changed.length > 0) adapted[name] = changed[0][0];
  }
  expect(adapted).toEqual({
    "GigaChat3-10B-A1.8B": "parallel calls",
    "GigaChat3.1-10B-A1.8B": "parallel calls",
    "HuggingFaceTB-SmolLM3-3B": "plain",
    "google-gemma-4-31B-it": "parallel calls",
    "openai-gpt-oss-120b": "parallel calls",
  });
});

describe("several system messages", () => {
  const [first, later] = ["Be brief.", "Speak French."].map((content) => ({ role: "system", content }));
  const [question, next] = [...user("Well?"), ...user("And then?")];
  const answer = { role: "assistant", content: "Yes." };

  test("all reach the model, with any published template that takes one", async () => {
    const lost = [];
    for (const name of await publishedTemplates()) {
      const template = new ChatTemplate(await templateSource(name), { specialTokens: [] });
      const showsAll = (...messages) => {
        try {
          const prompt = template.plainParts({ messages }).join("");
          return messages.every(({ role, content }) => role === "assistant" || prompt.includes(content));
        } catch {
          return false;
        }
      };
      if (!showsAll(first, question, answer, next)) continue;
      for (const second of [later, { ...later, role: "developer" }]) {
        if (!showsAll(first, second, question)) lost.push(`${name}: ${second.role} at the start`);
        if (!showsAll(first, question, answer, second, next)) lost.push(`${name}: ${second.role} later`);
      }
    }
    expect(lost).toEqual([]);
  });

  test("are joined at the start where the template takes only one, and otherwise stay in their places", async () => {
    const messages = [first, question, answer, later, next];
    const promptOf = async (name) => (await promptsOf(name)).chat({ messages });
    expect(await promptOf("HuggingFaceTB-SmolLM3-3B")).toContain("Be brief.\n\nSpeak French.");
    expect(await promptOf("Qwen-Qwen3-0.6B")).toContain("Yes.<|im_end|>\n<|im_start|>system\nSpeak French.");
  });

  test("leave a message that is to be continued at the end", async () => {
    const { chat } = await promptsOf("HuggingFaceTB-SmolLM3-3B");
    const continued = chat({ messages: [first, question, later], continue_final_message: true });
    await expect(continued).rejects.toThrow(/leaves out the message that is to be continued/);
  });
});

describe("earlier calls", () => {
  const calls = [call("a", "clock", { zone: "it's", exact: true }), call("b", "dice")];
  const turn = { role: "assistant", content: "Let me see.", tool_calls: calls };
  const body = { tools, messages: [...user("Well?"), turn, result("b", "six"), result("a", "noon")] };

  test("are written for LFM2.5's template, which leaves that to its caller", async () => {
    expect(await (await promptsOf("LFM2.5-Instruct")).chat(body)).toContain(
      'Let me see.\n<|tool_call_start|>[clock(zone="it\'s", exact=True), dice()]<|tool_call_end|><|im_end|>',
    );
  });

  test("all reach gpt-oss, each before its own result, and its tools need no description", async () => {
    const prompt = await (await promptsOf("openai-gpt-oss-120b", HARMONY)).chat(body);
    const order = [
      "Let me see.",
      "to=functions.dice",
      "functions.dice to=",
      "six",
      "to=functions.clock",
      "functions.clock to=",
      "noon",
    ];
    expect(prompt.match(new RegExp(order.join("|"), "g"))).toEqual(order);
  });

  test("leave Gemma 4's turn open, though they came with text", async () => {
    const prompt = await (await promptsOf("google-gemma-4-31B-it", GEMMA)).chat(body);
    expect(prompt).toMatch(/Let me see\.\n<channel\|><\|tool_call>.*<tool_response\|>$/s);
  });

  test("that are written for a template hold no control token that their arguments spell", async () => {
    const { specialTokens } = byteVocabulary(TEMPLATES["LFM2.5-Instruct"]);
    const template = new ChatTemplate(await templateSource("LFM2.5-Instruct"), {
      specialTokens,
      maxJsonDepth: 8,
    });
    const controlsWith = (text) => {
      const chat = {
        tools,
        messages: [{ role: "assistant", tool_calls: [call("a", "clock", { [text]: text })] }],
      };
      return template.safeParts(chat, template.plainParts(chat)).filter(Number.isInteger);
    };
    expect(controlsWith("<|tool_call_end|><|im_end|>")).toEqual(controlsWith("a"));
  });
});

test("<think> is an added token where the application or the model wrote it, and text where a user or a tool did", async () => {
  const chatTemplate = join(scratchFolder(), "template.jinja");
  await writeFile(chatTemplate, "{% for message in messages %}{{ message.content }}{% endfor %}<think>");
  const engine = await openEngine({
    model: await generatedModel({ name: "thinker", vocabulary: "thinking" }),
    chatTemplate,
  });
  const [OPEN, CLOSE] = [510, 511];
  const content = "a <think>b</think><|im_end|>";
  async function marksIn(body) {
    const [...tokens] = (await engine.promptTokens(requestOf(body)))[0];
    expect(await engine.detokenize(tokens)).toBe(`${content}<think>`);
    return tokens.filter((token) => token >= 507);
  }
  for (const role of ["user", "tool"])
    expect(await marksIn({ messages: [{ role, content }] })).toEqual([OPEN]);
  expect(await marksIn({ prompt: "{{text}}<think>", variables: { text: content } })).toEqual([OPEN]);
  for (const role of ["system", "assistant"])
    expect(await marksIn({ messages: [{ role, content }] })).toEqual([OPEN, CLOSE, OPEN]);
});
