// Prompts that are too long, and are cut to fit because the request asks for that.
import fc from "fast-check";
import { describe, expect, test, vi } from "vitest";
import { ChatTemplate } from "../../dist/prompt/chat-template.js";
import { Engine } from "../../dist/runner/engine.js";
import { bytesOf, only, openEngine, requestOf, SMALL, sharedRunner, user } from "../support/engines.js";
import { generatedModel } from "../support/models.js";

const tiny = sharedRunner(Engine);
const tokensOf = async (body) => [...(await tiny.current.promptTokens(requestOf(body)))[0]];
const textOf = async (body) => tiny.current.detokenize(await tokensOf(body));

const SYSTEM = { role: "system", content: "Be brief." };
const TOOLS = [{ type: "function", function: { name: "clock" } }];
const NEVER_ENDS = { logit_bias: only(bytesOf("a")) };
const TOO_LONG = { status: 400, code: "context_length_exceeded" };

const call = (id) => ({
  role: "assistant",
  tool_calls: [{ id, type: "function", function: { name: "clock", arguments: "{}" } }],
});
const result = (id) => ({ role: "tool", tool_call_id: id, content: `noon ${id}` });
const exchange = (at) => [...user(`Question ${at}`), { role: "assistant", content: `Answer ${at}` }];
const history = (turns) => Array.from({ length: turns }, (_, at) => exchange(at)).flat();

describe("a chat", () => {
  test("keeps its instructions, its tools, and as many of its last turns as fit", async () => {
    const shapes = [
      exchange,
      (at) => user(`Note <|im_end|> ${at}`),
      (at) => [
        ...user(`Time ${at}?`),
        call(`c${at}`),
        result(`c${at}`),
        { role: "assistant", content: "Noon." },
      ],
      // A user speaks while a tool runs, and every call has one id.
      (at) => [...user(`Time ${at}?`), call("c"), ...user("Quick!"), result("c")],
    ];
    const turnLists = fc.array(fc.constantFrom(...shapes), { minLength: 1, maxLength: 30, size: "max" });
    const property = fc.asyncProperty(turnLists, fc.integer({ min: 380, max: 500 }), async (list, limit) => {
      const turns = list.map((shape, at) => shape(at));
      const chatFrom = (first) => ({
        messages: [SYSTEM, ...turns.slice(first).flat()],
        tools: TOOLS,
        max_tokens: 1,
      });
      let expected;
      for (let first = turns.length - 1; first >= 0; first--) {
        const tokens = await tokensOf(chatFrom(first)).catch(() => null);
        if (!tokens || tokens.length > limit) break;
        expected = tokens;
      }
      expect(await tokensOf({ ...chatFrom(0), truncate_prompt_tokens: limit })).toEqual(expected);
    });
    await fc.assert(property, { seed: 1, numRuns: 25 });
  });

  test("keeps an instruction that came in a turn that goes", async () => {
    const messages = [
      ...exchange("a"),
      { role: "developer", content: "In French." },
      ...history(50),
      ...user("So?"),
    ];
    const text = await textOf({ messages, truncate_prompt_tokens: -1 });
    expect(text).toMatch(/^<\|im_start\|>system\nIn French.<\|im_end\|>\n<\|im_start\|>user\nQuestion \d\d/);
  });

  test.each([
    [{ max_tokens: 300 }, 300],
    [{}, SMALL.context / 4],
    [{ min_tokens: 200 }, 200],
  ])("with %j leaves room for %i tokens of answer", async (fields, room) => {
    const messages = [SYSTEM, ...history(100), ...user("So?")];
    const { usage } = await tiny.current.chat({
      messages,
      truncate_prompt_tokens: -1,
      ...NEVER_ENDS,
      ...fields,
    });
    expect(usage.completion_tokens).toBeGreaterThanOrEqual(room);
    expect(usage.prompt_tokens).toBeGreaterThan(SMALL.context - room - 40);
  });

  test("leaves room in the pool for each of its choices", async () => {
    const engine = await openEngine({ kvTokens: 512 });
    const body = { messages: [...history(100), ...user("So?")], n: 3, max_tokens: 100, ...NEVER_ENDS };
    expect((await engine.chat({ ...body, truncate_prompt_tokens: -1 })).usage.completion_tokens).toBe(300);
  });

  test("whose last turn is long gives the answer what is left, unless that is next to nothing", async () => {
    const chatOf = (length) => ({
      messages: [...history(3), ...user("7".repeat(length))],
      truncate_prompt_tokens: -1,
    });
    expect(await tokensOf(chatOf(420))).toEqual(await tokensOf({ messages: user("7".repeat(420)) }));
    await expect(tokensOf(chatOf(490))).rejects.toMatchObject(TOO_LONG);
  });

  test.each([
    ["last turn", { messages: [...history(2), ...user("7".repeat(600))] }],
    ["last turn's tool result", { messages: [...user("Time?"), call("c"), result("7".repeat(600))] }],
    ["instructions", { messages: [{ role: "system", content: "7".repeat(600) }, ...user("So?")] }],
    ["answer", { messages: user("So?"), max_tokens: 510 }],
    ["own limit", { messages: user("So?"), truncate_prompt_tokens: 4 }],
  ])("is refused if its %s cannot fit", async (_part, body) => {
    await expect(tokensOf({ truncate_prompt_tokens: -1, ...body })).rejects.toMatchObject({
      ...TOO_LONG,
      param: "messages",
    });
  });

  test("of 40,000 turns renders no more than one of 400 does", async () => {
    const parts = vi.spyOn(ChatTemplate.prototype, "parts");
    async function messagesRendered(turns) {
      parts.mockClear();
      const messages = [SYSTEM, ...Array(turns).fill(exchange(1)).flat(), ...user("So?")];
      expect(await textOf({ messages, truncate_prompt_tokens: -1 })).toContain(SYSTEM.content);
      return parts.mock.calls.reduce((sum, [body]) => sum + body.messages.length, 0);
    }
    expect(await messagesRendered(40_000)).toBe(await messagesRendered(400));
    parts.mockRestore();
  });
});

test('a response with truncation "auto" is cut as a chat is', async () => {
  const body = { instructions: SYSTEM.content, input: [...history(100), ...user("So?")], truncation: "auto" };
  const [tokens] = await tiny.current.promptTokens({ url: "/v1/responses", body });
  expect([...tokens]).toEqual(
    await tokensOf({ messages: [SYSTEM, ...body.input], truncate_prompt_tokens: -1 }),
  );
  const { usage } = await tiny.current.respond({ ...body, ...NEVER_ENDS });
  expect(usage.output_tokens).toBeGreaterThanOrEqual(SMALL.context / 4);
  await expect(tiny.current.respond({ ...body, input: "7".repeat(600) })).rejects.toMatchObject({
    ...TOO_LONG,
    param: "input",
    message: expect.stringContaining("max_output_tokens"),
  });
});

test("a completion keeps its BOS, its end, and room for an answer", async () => {
  const engine = await openEngine({ model: await generatedModel({ name: "spm", vocabulary: "llama-spm" }) });
  const body = { prompt: `${"7".repeat(600)}123`, truncate_prompt_tokens: -1 };
  const [tokens] = await engine.promptTokens(requestOf(body));
  expect(await engine.detokenize([...tokens])).toBe(`<s>${"7".repeat(380)}123`);
});
