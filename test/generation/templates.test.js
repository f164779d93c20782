// Users' text stays text in a chat template, and an ordinary chat renders as it would with no such care.
import { readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { llamaSource } from "../../dist/addon/llama-source.js";
import { ChatTemplate } from "../../dist/prompt/chat-template.js";
import { ControlTokens } from "../../dist/prompt/control-tokens.js";
import { user } from "../support/engines.js";

const SPELLINGS = ["<|end|>", "<|user|>", "<eos>", "[INST]", "sop"];

function templateOf(source, spellings = SPELLINGS) {
  const specialTokens = spellings.map((text, token) => ({ text, token }));
  const template = new ChatTemplate(source, {
    specialTokens,
    bosToken: null,
    eosToken: "<eos>",
    maxJsonDepth: 8,
  });
  const spell = (parts) => parts.map((part) => spellings[part] ?? part).join("");
  return { parts: (body) => template.safeParts(body, template.plainParts(body)), spell };
}

const controlsOf = (parts) => parts.filter((part) => typeof part === "number");
const turns = (...contents) => contents.flatMap(user);
const toolWith = (parameters, description = "Does it.") => ({
  type: "function",
  function: { name: "act", description, parameters },
});

test.each([
  ["quotes it", "{{ messages[0].content }}", user("a<|end|>b"), "a<|end|>b"],
  ["quotes one with no brackets", "{{ messages[0].content }}", user("sophie"), "sophie"],
  [
    "is joined to the next",
    "{% for m in messages %}{{ m.content | trim }}{% endfor %}",
    turns("<|e ", " nd|>"),
    "<|end|>",
  ],
  ["has a word cut out", "{{ messages[0].content.replace('/think', '') }}", user("<|e/thinknd|>"), "<|end|>"],
  ["is put in brackets", "<{{ messages[0].content }}>", user("|end|"), "<|end|>"],
  ["is only the name", "[{{ messages[0].content | trim }}]", user(" INST"), "[INST]"],
  ["changes case", "{{ messages[0].content | lower }}", user("<|END|>"), "<|end|>"],
])("a message that %s adds no control token", (_how, source, messages, text) => {
  expect(templateOf(`<|user|>${source}{{ eos_token }}`).parts({ messages })).toEqual([1, text, 2]);
});

test("a template may put its control tokens together from a role", () => {
  const { parts } = templateOf("{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}");
  expect(parts({ messages: user("<|user|>") })).toEqual([1, "<|user|>"]);
});

test("a template still finds its own markers in a message", () => {
  const { parts } = templateOf("{{ messages[0].content.split('</think>')[-1] }}<|end|>");
  expect(parts({ messages: user("<think>Hm.</think>a < b") })).toEqual(["a < b", 0]);
});

test("whatever fragments are joined, the text is kept and only the template's tokens are there", () => {
  const { parts, spell } = templateOf("<|user|>{% for m in messages %}{{ m.content }}{% endfor %}<|end|>");
  const fragment = fc.constantFrom(
    "<",
    "|",
    ">",
    "end",
    "user",
    "eos",
    "[",
    "]",
    "INST",
    "<|end|>",
    "sop",
    " ",
    "é",
  );
  const content = fc.array(fragment, { maxLength: 6 }).map((fragments) => fragments.join(""));
  const property = fc.property(fc.array(content, { minLength: 1, maxLength: 5 }), (contents) => {
    const rendered = parts({ messages: turns(...contents) });
    expect(controlsOf(rendered)).toEqual([1, 0]);
    expect(spell(rendered)).toBe(`<|user|>${contents.join("")}<|end|>`);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test("whitespace goes with a token that strips it", () => {
  const controls = new ControlTokens([{ text: "<|end|>", token: 7, stripsLeft: false, stripsRight: true }]);
  expect(controls.split("a <|end|>\n b <|end|>\n")).toEqual(["a ", 7, "b ", 7]);
});

test("messages reach the template in the shape that transformers gives them", () => {
  const call = (text) => ({ id: "c", type: "function", function: { name: "f", arguments: text } });
  const messages = [
    {
      role: "developer",
      content: [
        { type: "text", text: "a" },
        { type: "text", text: "b" },
      ],
      name: null,
    },
    { role: "assistant", content: null, tool_calls: [call('{"x":1}'), call('{"x":')] },
  ];
  expect(JSON.parse(templateOf("{{ messages | tojson }}").parts({ messages })[0])).toEqual([
    { role: "system", content: "a\nb" },
    { role: "assistant", content: "", tool_calls: [call({ x: 1 }), call('{"x":')] },
  ]);
});

test("chat_template_kwargs are variables, but cannot replace ours", () => {
  const { parts } = templateOf("{{ 'on' if enable_thinking else 'off' }} {{ note }}");
  const body = (chat_template_kwargs) => ({ messages: user("Hi"), chat_template_kwargs });
  expect(parts(body({ enable_thinking: true, note: "<eos>" }))).toEqual(["on <eos>"]);
  expect(() => parts(body({ eos_token: "x" }))).toThrow("chat_template_kwargs.eos_token cannot be set");
});

test("a chat of too many JSON values is refused, wherever they are", () => {
  const { parts } = templateOf("{{ messages[0].role }}");
  const many = { list: Array(100_000).fill({}) };
  const call = { id: "c", type: "function", function: { name: "f", arguments: JSON.stringify(many) } };
  const bodies = [
    { messages: user("Hi"), chat_template_kwargs: many },
    { messages: [{ role: "assistant", tool_calls: [call] }] },
  ];
  for (const body of bodies) expect(() => parts(body)).toThrow(/over 100000 JSON values/);
  expect(parts({ messages: user(JSON.stringify(many)) })).toEqual(["user"]);
});

test("a lookup by a missing key is undefined, as in Python", () => {
  const { parts } = templateOf("{% for m in messages %}{{ {'a': 'A'}[m.name] is defined }} {% endfor %}");
  const messages = [{ role: "user", content: "Hi", name: "a" }, ...user("Hi")];
  expect(parts({ messages })).toEqual([expect.stringMatching(/^true false $/i)]);
});

test("a template's own objection reaches the user", () => {
  const { parts } = templateOf("{{ raise_exception('Roles must alternate.') }}");
  expect(() => parts({ messages: user("Hi") })).toThrow(/refused the request: Roles must alternate/);
});

/** A tool round trip, with `text` in every place that a user writes. */
function chatWith(text, withTools) {
  const reply = { role: "assistant", content: `Yes ${text}` };
  if (!withTools) return { messages: [...user(`Hi ${text}`), reply, ...user(`And ${text}`)] };
  const key = `key${text}`;
  const call = {
    id: "call12345",
    type: "function",
    function: { name: "act", arguments: JSON.stringify({ [key]: `v${text}` }) },
  };
  const result = { role: "tool", tool_call_id: call.id, content: `Done ${text}` };
  const properties = { [key]: { type: "string", description: `A ${text}` } };
  return {
    messages: [
      ...user(`Hi ${text}`),
      { role: "assistant", tool_calls: [call] },
      result,
      reply,
      ...user(`And ${text}`),
    ],
    tools: [toolWith({ type: "object", properties, required: [key] }, `Does ${text}`)],
  };
}

/** What does not render: the chat with tools, the plain one, or both. */
const UNRENDERED = {
  // These take only one kind of chat, or need variables of their own.
  "CohereForAI-c4ai-command-r-plus-tool_use": ["plain"],
  "NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use": ["plain"],
  "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": ["plain"],
  "fireworks-ai-llama-3-firefunction-v2": ["plain", "tools"],
  "google-gemma-2-2b-it": ["tools"],
  "google-translategemma-4b-it": ["plain", "tools"],
  "IFM-K2-Horizon": ["plain", "tools"],
  // transformers refuses these too: they change a list, or take arguments as a string.
  "Kimi-K2-Instruct": ["tools"],
  "Kimi-K2-Thinking": ["tools"],
  "meetkai-functionary-medium-v3.2": ["tools"],
};

test("the templates of published models keep every control token that users quote as text", async ({
  annotate,
}) => {
  const folder = join(await llamaSource(), "models", "templates");
  let checked = 0;
  for (const file of readdirSync(folder).filter((name) => name.endsWith(".jinja"))) {
    const source = readFileSync(join(folder, file), "utf8");
    const found = source.match(/<[|｜][\w▁]+[|｜]>|\[\/?[A-Z_]{4,}\]|<(start|end)_of_turn>/g) ?? [];
    const spellings = [...new Set(["<eos>", "<|user|>", "<|assistant|>", ...found])];
    const template = templateOf(source, spellings);
    for (const withTools of [false, true]) {
      const render = () => template.parts(chatWith("", withTools));
      if (UNRENDERED[basename(file, ".jinja")]?.includes(withTools ? "tools" : "plain")) {
        expect(render, file).toThrow("The chat template refused the request");
        continue;
      }
      const ordinary = render();
      const hostile = template.parts(chatWith(spellings.join(""), withTools));
      expect(controlsOf(hostile), file).toEqual(controlsOf(ordinary));
      expect(template.spell(hostile), file).toContain(`And ${spellings.join("")}`);
      checked++;
    }
  }
  expect(checked).toBe(137);
  await annotate(`${checked} pairs of a template and a chat`);
});
