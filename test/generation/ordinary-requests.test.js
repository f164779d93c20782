// Fields that clients of OpenAI and vLLM send every day, and JSON that JavaScript would change.
import { describe, expect, test } from "vitest";
import { acceptRequest } from "../../dist/operations/accept.js";
import { ChatTemplate } from "../../dist/prompt/chat-template.js";
import { parseJson } from "../../dist/protocol/json.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { Engine } from "../../dist/runner/engine.js";
import { compileReplyGrammar } from "../../dist/tools/reply-grammar.js";
import { Machine, machineFor } from "../grammar/machine.js";
import { Dice } from "../support/dice.js";
import { bytesOf, only, requestOf, sharedRunner, streamed, TINY, user } from "../support/engines.js";
import { generatedModel } from "../support/models.js";
import { variedSchema } from "../support/schemas.js";

const tiny = sharedRunner(Engine, async () => ({
  model: await generatedModel({ name: "tiny-q8", type: "Q8_0" }),
}));
const chat = async (fields) =>
  (await tiny.current.chat({ messages: user("Hi"), temperature: 0, max_tokens: 60, ...fields })).choices[0];
const contentOf = async (fields) => (await chat(fields)).message.content;
const promptOf = async (body) =>
  tiny.current.detokenize([...(await tiny.current.promptTokens(requestOf(body)))[0]]);
const tool = (parameters, more) => ({ type: "function", function: { name: "f", parameters, ...more } });
const [A, B] = bytesOf("ab");

describe("JSON keeps its digits and its order", () => {
  test("in an enum, and in an earlier tool call", async () => {
    const guided_json = parseJson(
      '{"properties":{"ticket":{"enum":[1234567890123456789]}},"required":["ticket"]}',
    );
    expect(await contentOf({ guided_json })).toBe('{"ticket":1234567890123456789}');
    const call = {
      id: "c",
      type: "function",
      function: { name: "f", arguments: '{"b":1234567890123456789,"2":0,"1":0}' },
    };
    const messages = [
      ...user("Go"),
      { role: "assistant", tool_calls: [call] },
      { role: "tool", content: "ok" },
    ];
    expect(await promptOf({ messages })).toContain('{"b": 1234567890123456789, "2": 0, "1": 0}');
  });

  test("in bounds", () => {
    const machine = machineFor(
      parseJson('{"type":"integer","exclusiveMinimum":9223372036854775804,"maximum":9223372036854775807}'),
    );
    expect([4, 5, 7, 8].map((digit) => machine.accepts(`922337203685477580${digit}`))).toEqual([
      false,
      true,
      true,
      false,
    ]);
  });

  test.each([0, 40_000])(
    "in properties whose names are integers, with %d characters of description",
    async (length) => {
      const properties = '{"name":{"const":1},"2024":{"const":2},"7":{"const":3}}';
      const guided_json = `{"description":"${"x".repeat(length)}","properties":${properties},"required":["7","name","2024"]}`;
      expect(await contentOf({ guided_json })).toBe('{"name":1,"2024":2,"7":3}');
    },
  );

  test("and a 64-bit seed is still a seed", async () => {
    const [given, rounded] = await Promise.all(
      [2n ** 63n + 1n, 2 ** 63].map((seed) => contentOf({ seed, temperature: 1 })),
    );
    expect(given).toBe(rounded);
  });
});

describe("every way to constrain an answer", () => {
  const schema = { properties: { city: { enum: ["Lima"] } }, required: ["city"] };
  test.each([
    [{ response_format: { type: "json_object", schema } }, /^{"city":"Lima"}$/],
    [{ structured_outputs: { json: schema } }, /^{"city":"Lima"}$/],
    [{ guided_choice: ["good", "bad"] }, /^(good|bad)$/],
    [{ structured_outputs: { choice: ['say "é"'] } }, /^say "é"$/],
    [{ guided_regex: "[0-9]{3}-(ab|cd)" }, /^[0-9]{3}-(ab|cd)$/],
    [{ structured_outputs: { regex: "a|bb" } }, /^(a|bb)$/],
  ])("%j", async (fields, pattern) => {
    expect(await contentOf(fields)).toMatch(pattern);
  });

  test("gives the same answer with and without logprobs", async () => {
    const dice = new Dice(5);
    for (let seed = 0; seed < 30; seed++) {
      const fields = { guided_json: variedSchema(seed), seed, temperature: dice.pick([0, 1]) };
      const [plain, scored] = await Promise.all([chat(fields), chat({ ...fields, logprobs: true })]);
      expect(scored.message).toEqual(plain.message);
      if (plain.finish_reason === "stop")
        expect(Buffer.from(scored.logprobs.content.flatMap(({ bytes }) => bytes)).toString()).toBe(
          plain.message.content,
        );
    }
  });
});

test.each([
  [
    { tools: [tool(undefined, { input_schema: { type: "object" } })] },
    "tools[0].function.input_schema",
    /function\.parameters/,
  ],
  [{ tools: [{ ...tool(), parameters: { type: "object" } }] }, "tools[0].parameters", /function\.parameters/],
  [
    { response_format: { type: "json_object", json_schema: { schema: {} } } },
    "response_format.json_schema",
    /json_schema\.schema/,
  ],
  [
    { structured_outputs: { grammar: "root ::= 'a'" } },
    "structured_outputs.grammar",
    /choice, regex or json/,
  ],
  [{ guided_grammar: "root ::= 'a'" }, "guided_grammar", /structured_outputs/],
  [{ guided_choice: ["a"], guided_regex: "a" }, "guided_regex", /into one/],
  [
    { messages: [{ role: "assistant", content: "It", prefix: true }] },
    "messages[0].prefix",
    /continue_final_message/,
  ],
  [{ min_tokens: 9, max_tokens: 8 }, "min_tokens", /over the max_tokens/],
])("%j is refused by name, with advice that drops nothing", (fields, param, message) => {
  expect(() => requestOf({ messages: user("Hi"), ...fields })).toThrow(
    expect.objectContaining({ param, message: expect.stringMatching(message) }),
  );
});

describe("a tool that is not strict keeps what can be enforced", () => {
  const argumentsOf = (value) => {
    const tools = [tool({ properties: { v: value, day: { type: "string", format: "date" } } })];
    return new Machine(compileReplyGrammar({ fields: { tools }, limits: DEFAULT_LIMITS }, "full").grammar);
  };
  test.each([
    [{ type: "array", items: { type: "string" }, uniqueItems: true }, '["a","a"]', "[1]"],
    [{ type: "string", format: "url", maxLength: 3 }, '"abc"', '"abcd"'],
    [{ type: "string", pattern: "(?<=a)b" }, '"x"', "1"],
    [{ type: "integer", if: { minimum: 3 }, else: { const: 1 } }, "2", "2.5"],
    [
      {
        oneOf: [
          { type: "string", minLength: 2 },
          { type: "string", pattern: "^a$" },
        ],
      },
      '"a"',
      '"b"',
    ],
    [{ $ref: "other.json" }, "[]", "["],
  ])("%j", (value, allowed, refused) => {
    const machine = argumentsOf(value);
    const texts = [`{"v":${allowed}}`, `{"v":${refused}}`, '{"day":"2031-02-30"}'];
    expect(texts.map((text) => machine.accepts(text))).toEqual([true, false, false]);
  });
});

test.each([
  [{ format: "duration" }, ["P3Y2M5D", "PT4H1M", "P1W", "P2DT9S"], ["P3Y5D", "PT4H9S", "P", "P1DT"]],
  [{ format: "hostname" }, ["a-b.example", "abc--d"], ["xn--q", "a.ab--c"]],
  [{ format: "uri" }, ["file:///a", "file:/a", "https://a.b/c?d"], ["file://", "a b"]],
  [{ pattern: "^[\\w-.]+$" }, ["a-b.c"], ["a b"]],
  [{ pattern: "^{[a-z]+}]$" }, ["{ab}]"], ["ab"]],
])("strings of %j", (keywords, valid, invalid) => {
  const machine = machineFor({ type: "string", ...keywords });
  expect([...valid, ...invalid].filter((text) => machine.accepts(JSON.stringify(text)))).toEqual(valid);
});

describe("the prompt", () => {
  const messages = [...user("Fruits?"), { role: "assistant", content: "Apple, " }];

  test("continue_final_message ends inside the last message, and otherwise a new turn starts", async () => {
    expect(await promptOf({ messages, continue_final_message: true, add_generation_prompt: false })).toMatch(
      /assistant\nApple, $/,
    );
    expect(await promptOf({ messages, add_generation_prompt: false })).toMatch(/Apple, <\|im_end\|>\n$/);
    expect(await promptOf({ messages })).toMatch(/<\|im_end\|>\n<\|im_start\|>assistant\n$/);
  });

  test("truncate_prompt_tokens keeps its end", async () => {
    const prompt = `${"x7".repeat(50_000)}0123456789`;
    expect(await promptOf({ prompt, truncate_prompt_tokens: 4 })).toBe("6789");
    expect(
      (await tiny.current.complete({ prompt, truncate_prompt_tokens: -1, max_tokens: 12 })).usage
        .prompt_tokens,
    ).toBe(500);
  });

  test("a template gets the effort and the verbosity, and strftime_now knows Python's codes", async () => {
    const source =
      "{{ reasoning_effort }} {{ enable_thinking }} {{ verbosity }} {{ strftime_now('%A %-d %j %y %I%p %S') }}";
    const template = new ChatTemplate(source, { specialTokens: [], maxJsonDepth: 8 });
    const [text] = await template.parts({ messages, reasoning_effort: "low", verbosity: "high" });
    expect(text).toMatch(/^low true high [A-Z][a-z]+day [1-9]\d? \d{3} \d\d \d\d[AP]M \d\d$/i);
  });
});

describe("where an answer ends", () => {
  test("min_tokens holds off the end token, stop tokens and stop strings", async () => {
    const ends = await tiny.current.chat({
      messages: user("Hi"),
      logit_bias: { [TINY.imEnd]: 100, [A]: 50 },
      min_tokens: 3,
    });
    expect([ends.choices[0].message.content, ends.usage.completion_tokens]).toEqual(["aaa", 4]);
    expect(await contentOf({ logit_bias: { [B]: 100, [A]: 50 }, stop_token_ids: [B], min_tokens: 2 })).toBe(
      "aab",
    );
    expect(await contentOf({ logit_bias: only([A]), stop: "a", min_tokens: 4 })).toBe("aaaa");
  });

  test("skip_special_tokens false spells control tokens out, streamed too", async () => {
    const body = { prompt: "Hi", logit_bias: only([TINY.imStart]), max_tokens: 2 };
    expect((await tiny.current.complete(body)).choices[0].text).toBe("");
    const { choices } = await streamed(tiny.current, { ...body, skip_special_tokens: false });
    expect(choices.map(({ text }) => text).join("")).toBe("<|im_start|><|im_start|>");
  });
});

test("allowed_tools narrows the calls, and leaves the prompt alone", async () => {
  const tools = ["first", "second"].map((name) => tool({}, { name }));
  const allowed_tools = { mode: "required", tools: [{ type: "function", function: { name: "second" } }] };
  const fields = { tools, tool_choice: { type: "allowed_tools", allowed_tools }, parallel_tool_calls: false };
  expect((await chat(fields)).message.tool_calls).toMatchObject([{ function: { name: "second" } }]);
  expect(await promptOf({ messages: user("Hi"), ...fields })).toBe(
    await promptOf({ messages: user("Hi"), tools }),
  );
});

test("Azure's URL is the same operation, and options for a prompt cache are passed over", () => {
  const body = { messages: user("Hi"), prompt_cache_options: { ttl: "30m" } };
  expect(acceptRequest("/chat/completions", body, DEFAULT_LIMITS).url).toBe("/v1/chat/completions");
});
