// The conversations that published templates are rendered over, as the variables that transformers would give.
const AWKWARD = '\n  It\'s "5 < 6" & Größe \\ 中文 🙂\u00a0\t\n\n';

const user = (content) => ({ role: "user", content });
const assistant = (content, more) => ({ role: "assistant", content, ...more });
const thinking = (text) => ({ reasoning_content: text, thinking: text });
const call = (id, name, args) => ({ id, type: "function", function: { name, arguments: args } });
const result = ({ id, function: { name } }, content) => ({ role: "tool", tool_call_id: id, name, content });
const tool = (name, properties, required = []) => ({
  type: "function",
  function: {
    name,
    description: 'Does <it>, and it\'s "done".',
    parameters: { type: "object", properties, required },
  },
});
const typed = (type, more) => ({ type, description: `A ${type}.`, ...more });

const SYSTEM = { role: "system", content: "Be brief.\n" };
const TOOLS = [
  tool("weather", { city: typed("string"), unit: typed("string", { enum: ["C", "F"], default: "C" }) }, [
    "city",
  ]),
  tool("plan", {
    stops: typed("array", {
      items: typed("object", { properties: { at: typed("number") }, required: ["at"] }),
    }),
    Days: typed("integer", { minimum: 1, default: 2 }),
    fast: typed("boolean", { default: false }),
    note: typed("string", { nullable: true }),
    more: typed("object", { properties: { tags: typed("array", { items: { type: "string" } }) } }),
  }),
  tool("ping", {}),
];
/** As Pydantic and Zod write them. */
const UNION_TOOL = tool("find", {
  query: { anyOf: [{ type: "string" }, { type: "null" }], default: null, title: "Query" },
  limit: { type: ["integer", "null"], exclusiveMinimum: 0.5 },
  items: { type: "array", items: { type: ["string", "number"] } },
  kind: { oneOf: [{ const: "a" }, { $ref: "#/$defs/b" }] },
});

const WEATHER = call("call00001", "weather", { city: "Paris" });
const PLAN = call("call00002", "plan", {
  stops: [{ at: 1.5 }, { at: 1e-7 }],
  Days: 3,
  fast: true,
  note: null,
  more: { tags: [AWKWARD], none: {} },
});
const PING = call("call00003", "ping", {});
const ONE_CALL = [user("Weather?"), assistant("", { tool_calls: [WEATHER] }), result(WEATHER, "Sunny.")];

const CONVERSATIONS = {
  plain: { messages: [user("Hi")] },
  system: { messages: [SYSTEM, user("Hi")] },
  turns: { messages: [SYSTEM, user(AWKWARD), assistant(AWKWARD), user(AWKWARD)] },
  "a finished chat": { messages: [user("Hi"), assistant("Hello.")], add_generation_prompt: false },
  "one tool": { messages: [user("Weather?")], tools: TOOLS.slice(0, 1) },
  tools: { messages: [SYSTEM, user("Weather?")], tools: TOOLS },
  "tools with unions": { messages: [user("Find it.")], tools: [UNION_TOOL] },
  "a call": { messages: ONE_CALL.slice(0, 2), tools: TOOLS, add_generation_prompt: false },
  "a result": { messages: ONE_CALL, tools: TOOLS },
  "a result with no tools": { messages: [...ONE_CALL, assistant("Sunny."), user("Thanks.")] },
  "parallel calls": {
    messages: [
      user("Plan it."),
      assistant("Let me see.", { tool_calls: [PLAN, PING] }),
      result(PLAN, AWKWARD),
      result(PING, '{"up": true}'),
    ],
    tools: TOOLS,
  },
  "every kind of argument": {
    messages: [user("Plan it."), assistant("", { tool_calls: [PLAN] }), result(PLAN, "Done.")],
    tools: TOOLS,
  },
  "thinking on": { messages: [user("Hi")], enable_thinking: true, thinking: true, reasoning_effort: "high" },
  "thinking off": { messages: [user("Hi")], enable_thinking: false, thinking: false },
  "earlier thinking": {
    messages: [
      user("Hi"),
      assistant("Hello.", thinking(AWKWARD)),
      user("So?"),
      assistant("So.", thinking(AWKWARD)),
    ],
    add_generation_prompt: false,
  },
  "thinking in the text": {
    messages: [user("Hi"), assistant("<think>\n Hm. \n</think>\n\n Hello."), user("So?")],
  },
  "thinking before a call": {
    messages: ONE_CALL.with(1, assistant("", { tool_calls: [WEATHER], ...thinking("Look it up.") })),
    tools: TOOLS,
  },
};

const STANDARD = {
  tools: null,
  documents: null,
  bos_token: "<s>",
  eos_token: "</s>",
  add_generation_prompt: true,
};

export const CHATS = Object.fromEntries(
  Object.entries(CONVERSATIONS).map(([name, chat]) => [name, { ...STANDARD, ...chat }]),
);
