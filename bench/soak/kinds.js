// The kinds of work in the soak. Each makes one item from seeded dice.
import { join } from "node:path";
import { Dice } from "../../test/support/dice.js";
import { variedSchema, variedTools } from "../../test/support/schemas.js";
import { filePart, randomPdf, randomPicture } from "./files.js";

export const MODEL = "soak";
/** A second model on the same worker. It keeps states, and sees pictures. */
export const HYBRID = "hybrid";
export const ADAPTER = "tuned";
export const CONTEXT = 2048;
export const TEMPLATE = join(import.meta.dirname, "../../assets/templates/chatml-tools.jinja");

const CHAT = "/v1/chat/completions";
const TEXT = "/v1/completions";
const RESPONSES = "/v1/responses";
const MESSAGES = "/v1/messages";
const LARGE_BODY_CHARACTERS = 200_000;
const WORDS =
  `the a of and to in is order parcel river winter engine letter garden price travel seven blue quickly
  answer before window music paper doctor market naïve Straße 東京 привет 🙂 x=1; 2048`.split(/\s+/);

const words = (dice, count) => Array.from({ length: count }, () => dice.pick(WORDS)).join(" ");
const tokens = (dice, count) => Array.from({ length: count }, () => dice.int(32, 126));
/** Mostly small, with a long tail. */
const length = (dice, usual, most) => dice.int(1, dice.int(0, 19) === 0 ? most : usual);

const SAMPLINGS = [
  () => ({ temperature: 0 }),
  () => ({ temperature: 0, stop: ["the end", "\n\n"] }),
  (dice) => ({ temperature: 0.8, top_k: dice.int(2, 100) }),
  (dice) => ({ temperature: 1, top_k: 40, top_p: 0.9, min_p: 0.05, seed: dice.int(0, 1e6) }),
  () => ({
    temperature: 0.7,
    top_k: 40,
    presence_penalty: 0.5,
    frequency_penalty: 0.5,
    logit_bias: { 65: 2 },
  }),
];

function chat(dice, fields, earlier = []) {
  const messages = [...earlier, { role: "user", content: words(dice, length(dice, 30, 200)) }];
  return {
    url: CHAT,
    body: {
      model: MODEL,
      messages,
      max_tokens: length(dice, 10, 48),
      ...dice.pick(SAMPLINGS)(dice),
      ...fields,
    },
  };
}

const text = (prompt, fields) => ({ url: TEXT, body: { model: MODEL, prompt, temperature: 0, ...fields } });
/** It runs until something stops it. */
const endless = (dice, fields) =>
  text(words(dice, 8), { max_tokens: CONTEXT - 200, ignore_eos: true, ...fields });

function sharingPrefix(dice) {
  const content = words(new Dice(dice.int(1, 4)), 100);
  return chat(dice, {}, [{ role: "system", content }]);
}

/** A turn of one of a few conversations, whose prompt and answer stay in the pool. */
function keeping(dice) {
  const conversation = dice.int(1, 40);
  const past = new Dice(conversation);
  const history = Array.from({ length: 2 * dice.int(0, 4) }, (_, at) => ({
    role: at % 2 === 0 ? "user" : "assistant",
    content: words(past, 12),
  }));
  return chat(dice, { prompt_cache_key: `conversation-${conversation}` }, history);
}

const passages = (dice) => Array.from({ length: length(dice, 4, 24) }, () => words(dice, dice.int(1, 12)));

/** With `turns`, each goes on from the response before it. */
function response(dice) {
  const way = dice.pick([{}, { stream: true }, { background: true }, { store: false }]);
  const body = { input: words(dice, length(dice, 30, 100)), max_output_tokens: length(dice, 10, 48), ...way };
  return {
    url: RESPONSES,
    body: { model: MODEL, ...body },
    via: "response",
    turns: way.store === false ? 1 : dice.int(1, 2),
  };
}

/** In Anthropic's API. */
function message(dice, seed) {
  const tools = () =>
    variedTools(seed).map(({ function: { name, parameters } }) => ({ name, input_schema: parameters }));
  const system = { type: "text", text: words(dice, 10), cache_control: { type: "ephemeral" } };
  const way = dice.pick([{}, { stream: true }, { system: [system] }, { tools: tools(), stream: true }]);
  const messages = [{ role: "user", content: words(dice, length(dice, 30, 200)) }];
  const body = { model: MODEL, messages, max_tokens: length(dice, 10, 48), ...way };
  return { url: MESSAGES, body, via: dice.pick(way.stream ? ["direct"] : ["direct", "job", "queue"]) };
}

/** Two turns that no other item shares, so the second can find the first only in a kept prefix. */
function conversation(dice, seed) {
  const fields = { model: dice.pick([MODEL, HYBRID]), prompt_cache_key: String(seed) };
  const system = { role: "system", content: `${seed} ${words(dice, 20)}` };
  return { ...chat(dice, fields, [system]), via: "conversation" };
}

/** The kinds that save, copy or drop a hybrid's states. */
const HYBRID_KINDS = [
  "chat",
  "prefix",
  "kept",
  "stream",
  "response",
  "schema",
  "confidence",
  "n",
  "beams",
  "cancel",
];

function hybrid(dice, seed) {
  const item = KINDS[dice.pick(HYBRID_KINDS)](dice, seed);
  return { ...item, body: { ...item.body, model: HYBRID } };
}

/** A question about a picture or a PDF, which is sent in the request or uploaded first. */
function aboutFile(dice, bytes) {
  const question = { type: "text", text: words(dice, 6) };
  const bodyWith = (part) => ({
    model: HYBRID,
    messages: [{ role: "user", content: [part, question] }],
    max_tokens: 4,
  });
  const body = bodyWith(filePart(bytes));
  return dice.pick([
    ...["job", "direct", "queue"].map((via) => ({ url: CHAT, body, via })),
    { url: CHAT, body: { ...body, prompt_cache_key: "picture" } },
    { url: CHAT, via: "upload", bytes, bodyWith },
    { via: "batch", rows: [{ url: CHAT, body }] },
  ]);
}

const BAD_REQUESTS = [
  (dice) => chat(dice, { temperature: "warm" }),
  (dice) => chat(dice, { messages: [] }),
  (dice) => text([...tokens(dice, 4), 2 ** 30], { max_tokens: 4 }),
  (dice) => text(tokens(dice, CONTEXT + 1), { max_tokens: 4 }),
  (dice) =>
    chat(dice, { response_format: { type: "json_schema", json_schema: { schema: { $ref: "#/nowhere" } } } }),
];

/** An item is a request, how it is sent (`via`, a job unless it says otherwise), and how it may end. */
export const KINDS = {
  short: (dice) => text(words(dice, dice.int(1, 6)), { max_tokens: dice.int(1, 3) }),
  chat: (dice) => chat(dice),
  tokens: (dice) => text(tokens(dice, length(dice, 100, CONTEXT - 8)), { max_tokens: dice.int(1, 8) }),
  prefix: sharingPrefix,
  kept: keeping,
  direct: (dice) => ({ ...chat(dice), via: "direct" }),
  stream: (dice) => ({ ...chat(dice, { stream: true }), via: dice.pick(["direct", "events"]) }),
  queue: (dice) => ({ ...chat(dice), via: "queue" }),
  badInQueue: (dice) => ({ ...dice.pick(BAD_REQUESTS)(dice), via: "queue", endings: ["refused"] }),
  webhook: (dice) => ({ ...chat(dice), webhook: true }),
  schema: (dice, seed) =>
    chat(dice, {
      response_format: { type: "json_schema", json_schema: { name: "answer", schema: variedSchema(seed) } },
      max_tokens: length(dice, 16, 96),
    }),
  tools: (dice, seed) =>
    chat(dice, {
      tools: variedTools(seed),
      tool_choice: dice.pick(["auto", "required"]),
      max_tokens: length(dice, 16, 96),
    }),
  confidence: (dice) =>
    chat(dice, { guided_choice: ["late", "late again", "on time"], confidence: true, stop: null }),
  response,
  message,
  conversation,
  hybrid,
  picture: async (dice) => aboutFile(dice, await randomPicture(dice)),
  pdf: (dice) => aboutFile(dice, randomPdf(dice)),
  embeddings: (dice) => ({
    url: "/v1/embeddings",
    body: { input: passages(dice), encoding_format: dice.pick(["float", "base64"]) },
    via: dice.pick(["job", "direct", "queue"]),
  }),
  rerank: (dice) => ({
    url: "/v1/rerank",
    body: { query: words(dice, 4), documents: passages(dice) },
    via: dice.pick(["job", "direct", "queue"]),
  }),
  logprobs: (dice) => chat(dice, { logprobs: true, top_logprobs: dice.int(0, 20) }),
  scoring: (dice) =>
    text(tokens(dice, 1 + length(dice, 16, 200)), { echo: true, logprobs: dice.int(1, 20), max_tokens: 0 }),
  n: (dice) => chat(dice, { n: dice.int(2, 4), temperature: 1, top_k: 40, max_tokens: dice.int(1, 6) }),
  beams: (dice) => text(words(dice, 12), { num_beams: dice.int(2, 4), max_tokens: dice.int(1, 6) }),
  adapter: (dice) => chat(dice, { model: ADAPTER }),
  batch: (dice) => ({
    via: "batch",
    rows: Array.from({ length: dice.int(1, 16) }, () => sharingPrefix(dice)),
  }),
  cancel: (dice) => ({
    ...endless(dice),
    stopAfterMs: dice.int(0, 100),
    endings: ["cancelled", "completed"],
  }),
  hangUp: (dice) => ({
    ...endless(dice, { stream: true }),
    via: "direct",
    stopAfterMs: dice.int(0, 100),
    endings: ["hung up", "completed"],
  }),
  timeout: (dice) => ({
    ...endless(dice),
    timeoutSeconds: dice.int(1, 100) / 1000,
    endings: ["expired", "completed"],
  }),
  bad: (dice) => ({ ...dice.pick(BAD_REQUESTS)(dice), endings: ["refused"] }),
  large: (dice) => chat(dice, { chat_template_kwargs: { unused: "x".repeat(LARGE_BODY_CHARACTERS) } }),
  tooLong: (dice) => ({
    ...text(words(dice, LARGE_BODY_CHARACTERS / 6), { max_tokens: 1 }),
    endings: ["refused"],
  }),
};
