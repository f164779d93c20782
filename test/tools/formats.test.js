// Each model's format of a call, against its own template: what the template writes, the grammar must allow
// and the parser must read back. And whatever the grammar allows must parse into valid calls.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { ChatTemplate } from "../../dist/prompt/chat-template.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { StructuredOutput } from "../../dist/tools/structured-output.js";
import { Machine, responseFormat } from "../grammar/machine.js";
import { expectValid } from "../grammar/validate.js";
import { Dice } from "../support/dice.js";
import { variedTools } from "../support/schemas.js";
import { byteTokens, byteVocabulary, TEMPLATES, templateSource } from "./templates.js";

const tool = (name, properties) => ({
  type: "function",
  function: { name, description: "A tool.", parameters: { type: "object", properties, required: [] } },
});
const typed = (type, more) => ({ type, description: "A value.", ...more });

const TOOLS = [
  tool("write", { text: typed("string"), count: typed("integer"), more: typed("object") }),
  tool("write_all", { lines: typed("array", { items: typed("string") }), id: typed("string") }),
  tool("ping", {}),
];
const CALLS = [
  { name: "write", arguments: { text: 'Größe "中文"\n}{ 🙂', count: -12, more: { a: [1, "] \\"] } } },
  { name: "write_all", arguments: { lines: ["a", "b"], id: "007" } },
];

const EVERY_TYPE = tool("take", {
  text: typed("string"),
  flag: typed("boolean"),
  size: typed("number"),
  Unit: typed("string", { enum: ["°C", 'a "b"'] }),
  list: typed("array", { items: {} }),
  dict: typed("object"),
});
const stringOf = (...pieces) =>
  fc.array(fc.constantFrom(...pieces), { maxLength: 6 }).map((some) => some.join(""));
const ANY_TEXT = stringOf(..."a \n\"'\\<>&,:=(){}[]é🙂", "True", "null", "7");
const ANY_NUMBER = fc.integer({ min: -9999, max: 9999 }).map((quarters) => quarters / 4);
const ANY_KEY = stringOf(..."bA_é 1").map((key) => `k${key}`);
const ANY = fc.letrec((any) => ({
  value: fc.oneof(
    { maxDepth: 2 },
    fc.constantFrom(true, false, null),
    ANY_TEXT,
    ANY_NUMBER,
    any("list"),
    any("dict"),
  ),
  list: fc.array(any("value"), { maxLength: 3 }),
  dict: fc.dictionary(ANY_KEY, any("value"), { maxKeys: 3 }),
}));
const ANY_ARGUMENTS = fc.record(
  {
    text: ANY_TEXT,
    flag: fc.boolean(),
    size: ANY_NUMBER,
    Unit: fc.constantFrom("°C", 'a "b"'),
    list: ANY.list,
    dict: ANY.dict,
  },
  { requiredKeys: ["flag"] },
);

async function modelOf(name, controls = TEMPLATES[name]) {
  const vocabulary = byteVocabulary(controls);
  const template = new ChatTemplate(await templateSource(name), {
    specialTokens: vocabulary.specialTokens,
    bosToken: "",
    eosToken: controls[0],
  });
  const output = new StructuredOutput(template, vocabulary, DEFAULT_LIMITS);
  const tokensOf = (text) => byteTokens(text, controls);

  /** What the template writes for these calls, from the end of the prompt to the end of the turn. */
  function written(calls) {
    const question = { role: "user", content: "Go on." };
    const tool_calls = calls.map((call, index) => ({
      id: `abcdefgh${index}`,
      type: "function",
      function: call,
    }));
    const render = (messages, add_generation_prompt) =>
      template.render({
        messages: [question, ...messages],
        tools: [TOOLS[2]],
        add_generation_prompt,
        enable_thinking: true,
      });
    const prompt = render([], true).replace(/(\s|<\/?think>)*$/, "");
    const turn = render([{ role: "assistant", content: "", tool_calls }], false).slice(prompt.length);
    return tokensOf(
      turn
        .replace(/^(\s|<\/?think>)*/, "")
        .split(controls[0])[0]
        .trimEnd(),
    );
  }

  async function constrain(fields) {
    const { grammar, newParser } = await output.structureOf({ tools: TOOLS, ...fields });
    const machine = new Machine(grammar);
    return {
      accepts: (tokens) => machine.accepts(tokens.map((token) => (token < 256 ? token : 256 + token))),
      walk: (dice) => machine.walk(dice).map((symbol) => (symbol < 256 ? symbol : symbol - 256)),
      parse: (tokens, dice) => parse(newParser(), tokens, dice),
    };
  }
  return { tokensOf, written, constrain };
}

/** Feeds the tokens at once, or in random runs. The deltas must add up to the calls. */
function parse(parser, tokens, dice) {
  let [content, settledBytes] = ["", 0];
  const calls = [];
  for (let at = 0; at < tokens.length; ) {
    const run = tokens.slice(at, dice ? at + dice.int(1, 6) : undefined);
    at += run.length;
    settledBytes += run.filter((token) => token < 256).length;
    const delta = parser.read({ tokens: run, settledBytes, finish: at === tokens.length ? "stop" : null });
    content += delta.content;
    for (const { index, function: part } of delta.toolCalls) {
      calls[index] ??= { name: part.name, arguments: "" };
      calls[index].arguments += part.arguments;
    }
  }
  expect(calls).toEqual(parser.calls.map((call) => call.function));
  return { content, calls };
}

const valuesOf = ({ calls }) => calls.map((call) => ({ ...call, arguments: JSON.parse(call.arguments) }));

describe.each(Object.keys(TEMPLATES))("%s", (name) => {
  // Llama 3 writes a call as bare JSON, and one at a time.
  const bare = name.startsWith("meta-llama");

  test("the calls that the template writes are allowed, and read back", async () => {
    const { written, constrain } = await modelOf(name);
    const turns = [[CALLS[0]], [CALLS[1]], ...(bare ? [] : [CALLS])];
    for (const tool_choice of ["auto", "required"]) {
      const { accepts, parse } = await constrain({ tool_choice });
      for (const calls of turns) {
        const tokens = written(calls);
        expect(accepts(tokens), Buffer.from(tokens).toString()).toBe(true);
        expect(valuesOf(parse(tokens))).toEqual(calls);
        expect(parse(tokens, new Dice(1))).toEqual({ ...parse(tokens), content: "" });
      }
    }
  });

  test("any arguments that the template writes are read back, however they are cut up", async () => {
    const { written, constrain } = await modelOf(name);
    const { accepts, parse } = await constrain({ tools: [EVERY_TYPE] });
    // This template puts a string between single quotes as it is, so some strings cannot be read back by anyone.
    const isLossy = ({ text }) => name === "LFM2.5-8B-A1B" && /['\\]/.test(text);
    const property = fc.property(ANY_ARGUMENTS, fc.nat(), (args, seed) => {
      fc.pre(!isLossy(args));
      const calls = [{ name: "take", arguments: args }];
      const tokens = written(calls);
      expect(accepts(tokens), Buffer.from(tokens).toString()).toBe(true);
      expect(valuesOf(parse(tokens, new Dice(seed)))).toEqual(JSON.parse(JSON.stringify(calls)));
    });
    fc.assert(property, { seed: 1, numRuns: 40 * Number(process.env.PLATEAU_TEST_SCALE ?? 1) });
  });

  test("tool_choice and parallel_tool_calls narrow what is allowed", async () => {
    const { tokensOf, written, constrain } = await modelOf(name);
    const text = tokensOf("No <tool needed. [1] {2}\n");
    const replies = [
      text,
      written([CALLS[0]]),
      written([CALLS[1]]),
      written([{ name: "other", arguments: { a: "b" } }]),
    ];
    const allowed = async (fields) => replies.map((await constrain(fields)).accepts);
    expect(await allowed({})).toEqual([true, true, true, false]);
    expect(await allowed({ tool_choice: "required" })).toEqual([false, true, true, false]);
    expect(await allowed({ tool_choice: { type: "function", function: { name: "write" } } })).toEqual([
      false,
      true,
      false,
      false,
    ]);
    expect(await allowed({ response_format: responseFormat({ type: "object" }) })).toEqual([
      false,
      true,
      true,
      false,
    ]);
    expect((await constrain({})).parse(text, new Dice(2))).toEqual({
      content: "No <tool needed. [1] {2}\n",
      calls: [],
    });
    if (bare) return;

    expect((await constrain({ parallel_tool_calls: false })).accepts(written(CALLS))).toBe(false);
    const both = [...tokensOf("Let me look.\n"), ...written([CALLS[0]])];
    expect((await constrain({})).accepts(both)).toBe(true);
    expect((await constrain({})).parse(both, new Dice(3))).toMatchObject({
      content: "Let me look.",
      calls: [{ name: "write" }],
    });
  });

  test("whatever the grammar allows is read as valid calls, however it is cut up", async () => {
    const { constrain } = await modelOf(name);
    for (let seed = 0; seed < 12 * Number(process.env.PLATEAU_TEST_SCALE ?? 1); seed++) {
      const dice = new Dice(seed + 100 * name.length);
      const tools = [
        ...variedTools(dice.int(0, 1e6)),
        TOOLS[2],
        tool("any", {
          value: {},
          id: { type: ["string", "number"] },
          fixed: { enum: [{ "a:": ["'"], B: null }, 'x"', true] },
        }),
      ];
      const { walk, parse } = await constrain({ tools, tool_choice: "required" });
      const tokens = walk(dice);
      const whole = parse(tokens);
      expect(parse(tokens, dice)).toEqual({ ...whole, content: "" });
      expect(whole.calls.length).toBeGreaterThan(0);
      for (const call of whole.calls) {
        expectValid(
          tools.find((each) => each.function.name === call.name).function.parameters,
          call.arguments,
        );
      }
    }
  });
});

test.each([
  // LFM2.5's own documentation has double quotes, and its template single ones.
  [
    "LFM2.5-8B-A1B",
    `<|tool_call_start|>[write(text="it's \\"a\\"", more={'a': None, "b": true})]<|tool_call_end|>`,
    { text: `it's "a"`, more: { a: null, b: true } },
  ],
  [
    "LFM2.5-8B-A1B",
    String.raw`<|tool_call_start|>[write(text='it\'s \\')]<|tool_call_end|>`,
    { text: "it's \\" },
  ],
  [
    "google-gemma-4-31B-it",
    '<|tool_call>call:write{more:{<|"|>a:b<|"|>:null},text:<|"|>\\n"<|"|>}<tool_call|>',
    { more: { "a:b": null }, text: '\\n"' },
  ],
  [
    "openbmb-MiniCPM5-1B",
    '<function name="write"><param name="text"><![CDATA[</param>]]]></param></function>',
    { text: "</param>]" },
  ],
])("%s may also write %s", async (name, reply, args) => {
  const { tokensOf, constrain } = await modelOf(name);
  const { accepts, parse } = await constrain({});
  expect(accepts(tokensOf(reply))).toBe(true);
  expect(valuesOf(parse(tokensOf(reply), new Dice(1)))).toEqual([{ name: "write", arguments: args }]);
});

test("MiniCPM5's tags may be control tokens", async () => {
  const controls = ["<|im_end|>", "<function", "</function>", "<param", "</param>"];
  const { written, constrain } = await modelOf("openbmb-MiniCPM5-1B", controls);
  const { accepts, parse } = await constrain({});
  expect(accepts(written(CALLS))).toBe(true);
  expect(valuesOf(parse(written(CALLS), new Dice(1)))).toEqual(CALLS);
});

test.each([
  ["microsoft-Phi-3.5-mini-instruct", ["<|end|>"], "has no place for tools"],
  ["CohereForAI-c4ai-command-r7b-12-2024-tool_use", ["<|END_OF_TURN_TOKEN|>"], "does not write calls as"],
  ["Kimi-K3", ["<|end_of_msg|>", "<|open|>", "<|close|>", "<|sep|>"], "ends a text"],
])("tools are refused on %s, with the reason", async (name, controls, reason) => {
  const { constrain } = await modelOf(name, controls);
  const refusal = {
    status: 400,
    code: "tools_not_supported",
    param: "tools",
    message: expect.stringContaining(reason),
  };
  await expect(constrain({})).rejects.toThrow(expect.objectContaining(refusal));
});
