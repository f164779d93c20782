// `variables`: the values of a template stay text, and only they are cut to fit.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { ControlTokens } from "../../dist/prompt/control-tokens.js";
import { Engine } from "../../dist/runner/engine.js";
import { realEmbedder } from "../support/encoders.js";
import { openEngine, requestOf, SMALL, sharedRunner, TINY, user } from "../support/engines.js";

const tiny = sharedRunner(Engine);
const tokensOf = async (body) => [...(await tiny.current.promptTokens(requestOf(body)))[0]];
const textOf = async (body) => tiny.current.detokenize(await tokensOf(body));

test("a completion's template writes control tokens, and no values do, alone or together", async () => {
  const fragment = fc.constantFrom("<|im_end|>", "<|", "im_end", "|>", "end", "{{b}}", "$&", " the", "é");
  const value = fc.array(fragment, { maxLength: 4 }).map((fragments) => fragments.join(""));
  const prompt = "<|im_start|>{{a}}{{b}} <|im_{{b}}|>{{constructor}}<|im_end|>";
  const property = fc.asyncProperty(value, value, async (a, b) => {
    const tokens = await tokensOf({ prompt, variables: { a, b } });
    expect(tokens.filter((token) => token >= TINY.endOfText)).toEqual([TINY.imStart, TINY.imEnd]);
    expect(await tiny.current.detokenize(tokens)).toBe(
      `<|im_start|>${a}${b} <|im_${b}|>{{constructor}}<|im_end|>`,
    );
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

test("an ordinary value gives the tokens of the filled text, and is echoed in it", async () => {
  const body = { prompt: "<|im_start|>Hello t{{x}}er", variables: { x: "he wat" } };
  expect(await tokensOf(body)).toEqual(await tokensOf({ prompt: "<|im_start|>Hello the water" }));
  const { choices } = await tiny.current.complete({ ...body, echo: true, max_tokens: 0 });
  expect(choices[0].text).toBe("<|im_start|>Hello the water");
  const messages = user([{ type: "text", text: "Hello {{x}}" }]);
  expect(await tokensOf({ messages, variables: { x: "world" } })).toEqual(
    await tokensOf({ messages: user("Hello world") }),
  );
  const controls = new ControlTokens([{ text: "<|end|>", token: 7, stripsRight: true }]);
  expect(controls.split(["<|end|> ", { value: " a" }])).toEqual([7, "a"]);
});

describe("truncate_variables", () => {
  const template = "[{{title}}] {{body}}. Good or bad?";
  const cut = {
    variables: { title: "Kettle", body: "7".repeat(100_000) },
    truncate_variables: true,
    max_tokens: 12,
  };

  test.each([{ prompt: template }, { messages: user(template) }])(
    "cuts the longest to fit: %j",
    async (fields) => {
      expect(await textOf({ ...fields, ...cut })).toMatch(/\[Kettle\] 7+\. Good or bad\?/);
      const run = async (body) => (await tiny.current.run(requestOf({ ...fields, ...body }))).result;
      expect(await run(cut)).toMatchObject({ truncated: true, usage: { prompt_tokens: SMALL.context - 12 } });
      expect(await run({ ...cut, variables: { title: "a", body: "b" } })).not.toHaveProperty("truncated");
    },
  );

  test("cuts long values alike, and between characters", async () => {
    const variables = { a: "😀".repeat(900), b: "😀".repeat(800) };
    expect(await textOf({ ...cut, prompt: "{{a}}, {{b}}.", variables })).toMatch(/^(😀+), \1\.$/u);
  });

  test("keeps the end of an embedding's template", async () => {
    const engine = await openEngine({ model: await realEmbedder("Q8_0"), context: 32, kvTokens: undefined });
    const body = { input: "{{text}} end", variables: { text: "a ".repeat(999) }, truncate_variables: true };
    const [reply, whole] = await Promise.all([
      engine.embed(body),
      engine.embed({ input: `${"a ".repeat(29)}end` }),
    ]);
    expect(reply).toMatchObject({ truncated: true, data: whole.data });
  });
});

test.each([
  [{ prompt: `${"7".repeat(600)}{{a}}`, truncate_variables: true }, "context_length_exceeded", "variables"],
  [{ variables: { a: "7".repeat(600) } }, "context_length_exceeded", "prompt"],
  [{ prompt: "{{a}}".repeat(3000), variables: { a: "7".repeat(3000) } }, "invalid_value", "variables"],
  [{ prompt: ["{{a}}"] }, "invalid_value", "prompt"],
  [{ variables: { a: 1 } }, "invalid_value", "variables.a"],
  [{ variables: null, truncate_variables: true }, "invalid_value", "truncate_variables"],
  [{ truncate_variables: true, truncate_prompt_tokens: -1 }, "invalid_value", "truncate_variables"],
])("refusal %#", async (fields, code, param) => {
  const body = { prompt: "{{a}}", variables: { a: "b" }, ...fields };
  await expect(tiny.current.complete(body)).rejects.toMatchObject({ code, param });
});
