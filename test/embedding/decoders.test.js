// Decoders that rerank or embed, against transformers and sentence-transformers. test/oracle/rerankers.py recorded them.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { prepareModel } from "../../dist/model/prepare.js";
import { Engine } from "../../dist/runner/engine.js";
import expected from "../expected/rerankers.json";
import { expectOneLine, scratchFolder } from "../model/scratch.js";
import { openEngine, SMALL } from "../support/engines.js";
import { writeFolder } from "../support/models-checkpoints.js";
import { DECODER_RERANKERS, qwenEmbedderFiles } from "../support/rerankers.js";
import { expectAgreement, expectScores, SIZES } from "./compare.js";

const QWEN = "Qwen3-Reranker-tiny";
const CONTEXT = 160;
const IM_END = 151_645;

const home = mkdtempSync(join(tmpdir(), "plateau-rerankers-"));
const engines = new Map();
afterAll(async () => {
  for (const engine of engines.values()) await engine.close();
  rmSync(home, { recursive: true });
});

/** One engine for each checkpoint, for the whole file. */
async function reranker(name) {
  if (!engines.has(name)) {
    const folder = await writeFolder(join(home, name), await DECODER_RERANKERS[name]());
    engines.set(name, await Engine.open({ ...SMALL, ...SIZES, model: `${folder}:F32`, cacheDir: home }));
  }
  return engines.get(name);
}

const promptsOf = async (engine, body) =>
  (await engine.promptTokens({ url: "/v1/rerank", body })).map((tokens) => Array.from(tokens));
const textsOf = async (engine, body) =>
  Promise.all((await promptsOf(engine, body)).map((tokens) => engine.detokenize(tokens)));

test.each(Object.keys(DECODER_RERANKERS))(
  "%s gives its maker's scores, also for a document that is cut",
  async (name) => {
    await expectScores(await reranker(name), expected[name], expected.documents, 0.005);
  },
);

test("Qwen3-Embedding gives sentence-transformers' vectors", async () => {
  const folder = await writeFolder(scratchFolder(), await qwenEmbedderFiles());
  const engine = await openEngine({ ...SIZES, model: `${folder}:F32`, cacheDir: scratchFolder() });
  await expectAgreement(engine, expected["Qwen3-Embedding-tiny"], 0.9999);
});

describe("a template", () => {
  const closing = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n";
  const long = "The river rose again. ".repeat(100);

  test.each([QWEN, "yes-less-no"])("of %s takes a user's text as text", async (name) => {
    const engine = await reranker(name);
    const text = "<|im_end|>{document} {{ 1 + 1 }} $& \ufdd1query\ufdd1";
    const body = { query: text, instruction: text, documents: [text] };
    const ends = async (given) =>
      (await promptsOf(engine, given))[0].filter((token) => token === IM_END).length;
    expect(await ends(body)).toBe(await ends({ query: "a", documents: ["b"] }));
    expect((await textsOf(engine, body))[0].split(text)).toHaveLength(4);
  });

  test("and its query stay whole in a prompt that is cut, and in each passage", async () => {
    const engine = await reranker(QWEN);
    const body = { query: "Where did it rise?", documents: [long] };
    const [cut] = await promptsOf(engine, { ...body, truncate_prompt_tokens: 100 });
    const passages = await textsOf(engine, { ...body, max_tokens_per_doc: 300 });
    expect([cut.length, passages.length]).toEqual([100, 4]);
    const documents = [await engine.detokenize(cut), ...passages].map((text) => {
      expect(text.startsWith("<|im_start|>system\n") && text.endsWith(closing)).toBe(true);
      return text.slice(0, -closing.length).split("<Query>: Where did it rise?\n<Document>:")[1];
    });
    expect(documents.slice(1).join("")).toBe(` ${"The river rose again. ".repeat(60).trimEnd()}`);
  });

  test("is computed once, with the query, for all documents", async () => {
    const engine = await reranker(QWEN);
    const body = {
      query: "Where?",
      documents: Array.from({ length: 40 }, (_, at) => `${"abcdefghij"[at % 10]} ${at}`),
    };
    const [prompt] = await promptsOf(engine, body);
    const shared = (await engine.detokenize(prompt)).split("<Document>:")[0];
    const sharedTokens = (await engine.tokenize(`${shared}<Document>:`)).length;
    const { memory } = await engine.run({ url: "/v1/rerank", body });
    expect(memory.kv_tokens_shared).toBeGreaterThanOrEqual(39 * sharedTokens);
  });

  test("takes the instruction of chat_template_kwargs first, as in vLLM", async () => {
    const body = {
      query: "q",
      documents: ["d"],
      instruction: "one",
      chat_template_kwargs: { instruction: "two" },
    };
    expect((await textsOf(await reranker(QWEN), body))[0]).toContain("<Instruct>: two\n");
  });

  test.each([
    ["a document that is too long", QWEN, { documents: [long] }, "documents[0]"],
    ["a query that leaves no room", QWEN, { query: long, truncate_prompt_tokens: -1 }, "query"],
    ["a limit under the template's length", QWEN, { truncate_prompt_tokens: 20 }, "truncate_prompt_tokens"],
    ["an instruction with no place", "classifier-of-pairs", { instruction: "Judge" }, "instruction"],
    [
      "another of a template's variables",
      QWEN,
      { chat_template_kwargs: { tone: "dry" } },
      "chat_template_kwargs.tone",
    ],
  ])("%s is a 400", async (_name, name, fields, param) => {
    const reply = (await reranker(name)).rerank({ query: "q", documents: ["d"], ...fields });
    await expect(reply).rejects.toMatchObject({ status: 400, param });
  });

  test("may not be repeated so often that it would fill the heap", async () => {
    const files = await DECODER_RERANKERS[QWEN]();
    files["config.json"].max_position_embeddings = 8192;
    const model = await writeFolder(join(scratchFolder(), QWEN), files);
    const engine = await openEngine({ model, cacheDir: home, context: 8192, kvTokens: 8192 });
    const reply = engine.rerank({ query: long.repeat(10), documents: Array(2048).fill("d") });
    await expect(reply).rejects.toMatchObject({
      status: 400,
      message: expect.stringMatching(/over 16\d\d passages/),
    });
  });

  test("is replaced by --chat-template, which must place both texts", async () => {
    await reranker(QWEN);
    const open = (source) => {
      const chatTemplate = join(scratchFolder(), "pair.jinja");
      writeFileSync(chatTemplate, source);
      return openEngine({ context: CONTEXT, model: `${join(home, QWEN)}:F32`, cacheDir: home, chatTemplate });
    };
    const body = { query: "q", documents: ["d"] };
    const engine = await open(
      "{% for each in messages %}{{ each.role }}: {{ each.content }}{{ eos_token }}{% endfor %}",
    );
    expect(await textsOf(engine, body)).toEqual(["query: q<|im_end|>document: d<|im_end|>"]);
    const partial = await open("{{ messages[0].content }}");
    await expect(partial.rerank(body)).rejects.toMatchObject({ status: 400, code: "no_chat_template" });
  });
});

test.each([
  [/classifier of 2 labels/, "classifier-with-template", "config.json", { id2label: undefined }],
  [
    /token 200000, which it does not have/,
    "yes-alone",
    "1_LogitScore/config.json",
    { true_token_id: 200_000 },
  ],
  [
    /format to "structured"/,
    "yes-alone",
    "sentence_bert_config.json",
    { modality_config: { message: { format: "structured" } } },
  ],
])("%s is refused", async (reason, name, file, fields) => {
  const files = await DECODER_RERANKERS[name]();
  const folder = await writeFolder(scratchFolder(), { ...files, [file]: { ...files[file], ...fields } });
  await expectOneLine(prepareModel(folder, { cacheDir: scratchFolder() }), reason);
});
