// Pictures and PDFs through the library's Engine, on generated models that see.
import { describe, expect, test } from "vitest";
import { rasterPictures } from "../../dist/image/raster.js";
import { DEFAULT_LIMITS } from "../../dist/protocol/limits.js";
import { Engine } from "../../dist/runner/engine.js";
import { openFiles } from "../../dist/runner/open-files.js";
import { openEngine, sharedRunner, user } from "../support/engines.js";
import { pdfOf } from "../support/pdf.js";
import { draw, imagePart, png, scene, stored, TWINS } from "../support/pictures.js";
import { seeingModel } from "../support/seeing-models.js";

const CHAT = "/v1/chat/completions";
const GREEDY = { max_tokens: 6, temperature: 0, ignore_eos: true };
const text = (text) => ({ type: "text", text });
const urlOf = (bytes) => imagePart(bytes).image_url.url;
const QUESTIONS = {
  colour: { type: "choice", instructions: "Which colour?", criteria: { red: null, rose: null, blue: null } },
  round: { type: "noul", instructions: "Is it round?" },
  size: { type: "score", instructions: "How large?", criteria: ["small", "large"] },
};

const sharedEngine = (kind) =>
  sharedRunner(Engine, async () => ({
    model: (await seeingModel(kind)).path,
    context: 2048,
    kvTokens: 8192,
  }));

/** One picture that counts how often it is decoded. */
async function counted(content) {
  const [picture] = await rasterPictures({ bytes: content.length, read: async () => content });
  const found = { decodes: 0, files: async () => [{ ...picture, decode }] };
  function decode(size) {
    found.decodes++;
    return picture.decode(size);
  }
  return found;
}

describe.each(["smolvlm", "qwen35"])("%s", (kind) => {
  const engine = sharedEngine(kind);
  const logprobsOf = async (content) => {
    const messages = user([imagePart(await content), text("What?")]);
    const reply = await engine.current.chat({ messages, ...GREEDY, logprobs: true });
    return reply.choices[0].logprobs.content.map(({ logprob }) => logprob);
  };

  test("a picture changes the answer, and the way that it is stored does not", async () => {
    const plain = await logprobsOf(png(scene(1)));
    expect(await logprobsOf(png(scene(2)))).not.toEqual(plain);
    expect(await logprobsOf(TWINS.rotated(scene(1)))).toEqual(plain);
    expect(await logprobsOf(TWINS.transparent(scene(1)))).toEqual(plain);
  });

  test("several questions decode and encode their picture once", async () => {
    const picture = await counted(await png(scene(3)));
    const reply = await engine.current.ask(
      { files: ["file_1"], questions: QUESTIONS },
      { files: picture.files },
    );
    expect({ decodes: picture.decodes, encodes: reply.memory.images_encoded }).toEqual({
      decodes: 1,
      encodes: 1,
    });
    expect(reply.memory.retained_bytes).toBe(0);
  });

  test("a damaged picture fails its own request, and the others are answered", async () => {
    const whole = await stored(scene(4)).jpeg().toBuffer();
    const contents = [whole, whole.subarray(0, whole.length - 500), png(scene(5))];
    const [first, damaged, last] = await Promise.allSettled(contents.map(logprobsOf));
    expect([first.status, last.status]).toEqual(["fulfilled", "fulfilled"]);
    expect(damaged.reason).toMatchObject({
      status: 400,
      code: "invalid_image",
      param: "messages[0].content[0].image_url.url",
      message: expect.stringMatching(/JPEG file is damaged or cut off/),
    });
  });
});

describe("requests", () => {
  // It takes a token for each 32 by 32 pixels, and at most 256.
  const engine = sharedEngine("qwen35");
  const promptOf = async (body, url = CHAT) => (await engine.current.promptTokens({ url, body }))[0];
  const placeholdersIn = (prompt) => prompt.filter((token) => token < 0).length;
  const square = async (side, seed = 1) => imagePart(await png(scene(seed, side, side)));

  test("usage counts a picture's tokens, in a chat and in a response", async () => {
    const { image_url } = await square(128);
    const bare = await engine.current.chat({ messages: user("Hi"), ...GREEDY });
    const chat = await engine.current.chat({
      messages: user([{ type: "image_url", image_url }, text("Hi")]),
      ...GREEDY,
    });
    // The layout has a token of its own at each end.
    expect(chat.usage.prompt_tokens).toBe(bare.usage.prompt_tokens + 16 + 2);
    const input = user([
      { type: "input_image", image_url: image_url.url },
      { type: "input_text", text: "Hi" },
    ]);
    const response = await engine.current.respond({ input, max_output_tokens: 1 });
    expect(response.usage.input_tokens).toBe(chat.usage.prompt_tokens);
  });

  test("a large picture is scaled down to the model's limit, and to 512 pixels a side at low detail", async () => {
    const { image_url } = imagePart(await png(scene(1, 2048, 512)));
    const tokensAt = async (detail) =>
      placeholdersIn(
        await promptOf({ messages: user([{ type: "image_url", image_url: { ...image_url, detail } }]) }),
      );
    expect(await Promise.all(["high", "auto", "low"].map(tokensAt))).toEqual([256, 256, 64]);
  });

  test("truncation drops a turn's pictures whole, and refuses to cut the last turn's", async () => {
    const turn = async (seed) => [...user([await square(256, seed)]), { role: "assistant", content: "Yes" }];
    const messages = [...(await turn(1)), ...(await turn(2)), ...user([await square(256, 3)])];
    const whole = await promptOf({ messages });
    const found = new Set();
    for (let most = 90; most <= whole.length; most += 9)
      found.add(placeholdersIn(await promptOf({ messages, truncate_prompt_tokens: most })));
    found.add(placeholdersIn(await promptOf({ messages, truncate_prompt_tokens: -1 })));
    expect([...found]).toEqual([64, 128, 192]);
    const cut = await engine.current.chat({ messages, truncate_prompt_tokens: 90, ...GREEDY });
    const last = await engine.current.chat({ messages: messages.slice(-1), ...GREEDY });
    expect(cut.choices).toEqual(last.choices);
    await expect(promptOf({ messages, truncate_prompt_tokens: 60 })).rejects.toMatchObject({
      code: "context_length_exceeded",
    });
  });

  test("variables are cut to fit beside a picture", async () => {
    const messages = user([await square(256), text("{{long}}")]);
    const variables = { long: "word ".repeat(5000) };
    const reply = await engine.current.chat({ messages, variables, truncate_variables: true, ...GREEDY });
    expect(reply).toMatchObject({ truncated: true, memory: { images_encoded: 1 } });
  });

  test("a PDF gives each page's picture and text", async () => {
    const file_data = urlOf(pdfOf(["First page", "", "Third page"]));
    const prompt = await promptOf({ input: user([{ type: "input_file", file_data }]) }, "/v1/responses");
    const shown = await engine.current.detokenize([...prompt].filter((token) => token >= 0));
    const picture = "<|vision_start|><|vision_end|>";
    expect(shown).toContain(`${picture}First page${picture}${picture}Third page`);
    const reply = await engine.current.chat({
      messages: user([{ type: "file", file: { file_data } }]),
      ...GREEDY,
    });
    expect(reply.memory.images_encoded).toBe(3);
  });

  test("a question's picture may be in files, in images, or in a state that is a chat", async () => {
    const part = await square(128);
    const prompt = (fields) => promptOf({ questions: QUESTIONS, ...fields }, "/v1/systemone");
    const listed = await prompt({ files: [part.image_url.url] });
    expect(placeholdersIn(listed)).toBe(16);
    expect(await prompt({ images: [part.image_url.url], state: "" })).toEqual(listed);
    expect(await prompt({ state: [part] })).toEqual(listed);
    expect(await prompt({ state: { messages: user([part, text("Hi")]) } })).toEqual(
      await prompt({ files: [part.image_url.url], state: { messages: user([text("Hi")]) } }),
    );
  });

  test("a question and its labels follow the picture, and earlier questions about text change no answer", async () => {
    const asked = { files: [(await square(128)).image_url.url], questions: { round: QUESTIONS.round } };
    const prompt = await promptOf(asked, "/v1/systemone");
    const shown = await engine.current.detokenize([...prompt].filter((token) => token >= 0));
    expect(shown).toContain("user\n<|vision_start|><|vision_end|>Is it round?\n\nLabels:\n- yes");
    const { answers } = await engine.current.ask(asked);
    await engine.current.ask({ state: "A ball", questions: asked.questions });
    expect((await engine.current.ask(asked)).answers).toEqual(answers);
  });

  test.each([
    [
      "an encrypted PDF",
      async () => urlOf(pdfOf(["Secret"], { password: "key" })),
      "encrypted_file",
      /password/,
    ],
    [
      "a PDF of too many pages",
      async () => urlOf(pdfOf(Array(501).fill(""))),
      "too_many_images",
      /501 pages/,
    ],
    [
      "a PDF that is too long",
      async () => urlOf(pdfOf(Array(40).fill(""))),
      "context_length_exceeded",
      /at least/,
    ],
    ["a file's id", async () => "file_1", "file_not_found", /no file "file_1"/],
    [
      "a picture that takes too much memory to decode",
      async () =>
        urlOf(
          await stored(draw({ width: 5000, height: 5000 }))
            .gif({ effort: 1, colours: 2 })
            .toBuffer(),
        ),
      "image_too_large",
      /5000 x 5000 pixels .* over the limit of 256/,
    ],
  ])("%s is refused", async (_name, sourceOf, code, cause) => {
    const messages = user([{ type: "file", file: { file_data: await sourceOf() } }]);
    await expect(engine.current.chat({ messages })).rejects.toMatchObject({
      code,
      message: expect.stringMatching(cause),
    });
  });
});

test("a cancelled request has no more of its PDF's pages read", async () => {
  const content = pdfOf(["One", "Two"]);
  const cancellation = new AbortController();
  async function read() {
    cancellation.abort(new Error("Cancelled"));
    return content;
  }
  const opening = openFiles([{ param: "files[0]", source: "file_1" }], {
    session: { facts: { vision: { maxSide: 512 } } },
    limits: DEFAULT_LIMITS,
    files: async () => ({ bytes: content.length, read }),
    signal: cancellation.signal,
  });
  await expect(opening).rejects.toThrow("Cancelled");
});

test("one owner's files that are slow to open leave room for another's", async () => {
  const content = await png(scene(1));
  const openAs = (owner, bytes, read) =>
    openFiles([{ param: "files[0]", source: "file_1" }], {
      owner,
      session: { facts: { vision: { maxSide: 512 } } },
      limits: DEFAULT_LIMITS,
      files: async () => ({ bytes, read }),
    });
  let release;
  const held = new Promise((resolve) => (release = resolve));
  const slow = Array.from({ length: 20 }, () => openAs("bulk", DEFAULT_LIMITS.maxImageBytes, () => held));
  await openAs("other", content.length, async () => content);
  release(content);
  expect(await Promise.all(slow)).toHaveLength(20);
});

test("a model that cannot see says so, and names one that can", async () => {
  const engine = await openEngine();
  await expect(engine.chat({ messages: user([imagePart(await png(scene(1)))]) })).rejects.toMatchObject({
    status: 400,
    code: "model_cannot_see",
    message: expect.stringMatching(/cannot see .* HuggingFaceTB\/SmolVLM-256M-Instruct/),
  });
});
