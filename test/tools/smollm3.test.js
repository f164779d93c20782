// The default model's template on generated weights: as it is published, and as the edit that some GGUF files have.
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { Engine } from "../../dist/runner/engine.js";
import { chatRow } from "../batch/command.js";
import { inProcessWorkspace } from "../batch/in-process.js";
import { only, requestOf, sharedRunner, user } from "../support/engines.js";
import { generatedModel } from "../support/models.js";
import { smolLm3Template } from "./smollm3.js";
import { templateSource } from "./templates.js";

/** The generated model's token for <think>. */
const OPEN = 510;
const NO_THOUGHT = "<|im_start|>assistant\n<think>\n\n</think>\n";
const messages = user("Well?");
const parameters = { type: "object", properties: { exact: { const: true } }, required: ["exact"] };
const tools = [{ type: "function", function: { name: "clock", parameters } }];

const modelWith = (chatTemplate) =>
  generatedModel({ name: "smollm3", vocabulary: "thinking", context: 2048, chatTemplate });

function setDate(time) {
  vi.setSystemTime(new Date(time));
  onTestFinished(() => vi.useRealTimers());
}

function engineWith(source) {
  const engine = sharedRunner(Engine, async () => ({
    model: await modelWith(await source()),
    context: 2048,
  }));
  const promptOf = async (body) =>
    engine.current.detokenize([...(await engine.current.promptTokens(requestOf(body)))[0]]);
  return { engine, promptOf };
}

describe.each([
  [
    "as published",
    smolLm3Template,
    "{'name': 'clock', 'parameters': {'type': 'object', 'properties': {'exact': {'const': True}}",
  ],
  [
    "edited to have no tools",
    () => templateSource("HuggingFaceTB-SmolLM3-3B"),
    '{"name": "clock", "parameters": {',
  ],
])("%s", (_how, source, listed) => {
  const { engine, promptOf } = engineWith(source);

  test("it does not think unless asked, with tools or without", async () => {
    for (const body of [{ messages }, { messages, tools }]) {
      const prompt = await promptOf(body);
      expect(prompt).toContain("Reasoning Mode: /no_think");
      expect(prompt.slice(-NO_THOUGHT.length)).toBe(NO_THOUGHT);
    }
  });

  test.each([
    ["reasoning_effort", { messages, reasoning_effort: "low" }],
    ["chat_template_kwargs", { messages, chat_template_kwargs: { enable_thinking: true } }],
    ["/think", { messages: [{ role: "system", content: "/think" }, ...messages] }],
    [
      "/think, which outranks the variable",
      {
        messages: [{ role: "system", content: "/think" }, ...messages],
        chat_template_kwargs: { enable_thinking: false },
      },
    ],
  ])("it thinks when asked by %s", async (_way, body) => {
    expect(await promptOf(body)).toMatch(/Reasoning Mode: \/think.*assistant\n$/s);
    const { choices, usage } = await engine.current.chat({
      ...body,
      logit_bias: only([OPEN]),
      max_tokens: 1,
    });
    expect(choices[0].message.content).toBe("");
    expect(usage.completion_tokens_details.reasoning_tokens).toBe(1);
  });

  test("a response thinks when its reasoning has an effort", async () => {
    const body = { input: "Well?", logit_bias: only([OPEN]), max_output_tokens: 16 };
    const thinking = async (more) =>
      (await engine.current.respond({ ...body, ...more })).usage.output_tokens_details.reasoning_tokens;
    expect([await thinking({}), await thinking({ reasoning: { effort: "low" } })]).toEqual([0, 16]);
  });

  test("it is shown its tools, makes a call, and is shown that call with the result", async () => {
    expect(await promptOf({ messages, tools })).toContain(listed);
    const [{ message }] = (await engine.current.chat({ messages, tools, tool_choice: tools[0] })).choices;
    expect(message).toMatchObject({
      content: null,
      tool_calls: [{ function: { name: "clock", arguments: '{"exact": true}' } }],
    });

    const next = [
      ...messages,
      message,
      { role: "tool", tool_call_id: message.tool_calls[0].id, content: "Noon." },
    ];
    const call = '<tool_call>\n{"name": "clock", "arguments": {"exact": true}}\n</tool_call>';
    const result = "<tool_response>\nNoon.\n</tool_response>";
    for (const tool_choice of ["auto", "none"]) {
      const prompt = await promptOf({ messages: next, tools, tool_choice });
      expect(prompt).toMatch(
        new RegExp(`</think>\\s+${call}<\\|im_end\\|>\\s+<\\|im_start\\|>user\\n${result}`),
      );
    }
  });
});

describe("the date in the prompt", () => {
  const { promptOf } = engineWith(smolLm3Template);

  test("is today's, unless the request fixes it", async () => {
    setDate("2027-02-28T23:59");
    const on = (strftime_now) => promptOf({ messages, chat_template_kwargs: { strftime_now } });
    expect(await promptOf({ messages })).toContain("Today Date: 28 February 2027\n");
    expect(await on("2026-01-05")).toContain("Today Date: 05 January 2026\n");
    for (const wrong of ["today", "2026-02-30", 5, { toString: 1 }])
      await expect(on(wrong)).rejects.toMatchObject({
        status: 400,
        param: "chat_template_kwargs.strftime_now",
      });
  });

  test("changes no saved row of a batch that goes on the next day, and each day's rows share their prefix", async () => {
    const space = inProcessWorkspace();
    space.write("template.jinja", await smolLm3Template());
    async function runOn(day, count, ...flags) {
      setDate(day);
      space.write(
        "in.jsonl",
        Array.from({ length: count }, (_, at) => chatRow(`${at}`, `${at}?`)),
      );
      const { code, output } = await space.run([
        "in.jsonl",
        "-o",
        "out.jsonl",
        "--chat-template",
        "template.jinja",
        ...flags,
      ]);
      expect(code ?? 0, output).toBe(0);
      return space.results("out.jsonl").map(({ response }) => response.body);
    }
    const first = await runOn("2027-02-28T23:59", 6);
    const both = await runOn("2027-03-01T00:01", 12, "--update");
    expect(both.slice(0, 6)).toEqual(first);
    // "01 March" is shorter than "28 February".
    expect(both[6].usage.prompt_tokens).toBeLessThan(both[5].usage.prompt_tokens);
    const isShared = ({ usage }) => usage.prompt_tokens_details.cached_tokens > usage.prompt_tokens / 2;
    expect([first, both.slice(6)].map((rows) => rows.filter(isShared).length)).toEqual([5, 5]);
  });
});
