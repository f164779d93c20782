// What is measured. A workload is a list of request bodies, all sent at once unless it says otherwise.
import { Dice } from "../../test/support/dice.js";
import {
  generatedModel,
  hybridModel08b,
  realModel,
  smolLm2Large,
  wideVocabularyModel,
} from "../../test/support/models.js";
import { CITIES, complaint, FAULTS, paragraph, persona, question } from "./texts.js";

const times = (count, make) => Array.from({ length: count }, make);

/** Every sampling field is given, since the peers' defaults differ. */
function chat(system, user, fields) {
  const messages = [
    { role: "system", content: system },
    { role: "user", content: user },
  ];
  return { messages, temperature: 0, top_k: 0, top_p: 1, min_p: 0, seed: 1, ...fields };
}

const exactly = (tokens) => ({ max_tokens: tokens, ignore_eos: true });

function chats(count, sentences, fields) {
  const dice = new Dice(1);
  return times(count, () =>
    chat(persona(dice), `${paragraph(dice, dice.int(...sentences))} ${question(dice)}`, fields(dice)),
  );
}

function documents(shuffled) {
  const dice = new Dice(2);
  const bodies = times(6, () => paragraph(dice, 16)).flatMap((text) =>
    times(8, (_, index) => chat(text, `${index + 1}. ${question(dice)}`, exactly(16))),
  );
  return shuffled ? dice.some(bodies, bodies.length, bodies.length) : bodies;
}

const TICKET = {
  type: "object",
  properties: {
    customer_name: { type: "string", maxLength: 20 },
    city: { enum: CITIES },
    product: { type: "string", maxLength: 20 },
    order_number: { type: "integer", minimum: 0, maximum: 999 },
    problem: { enum: FAULTS },
    wants_refund: { type: "boolean" },
  },
  required: ["customer_name", "city", "product", "order_number", "problem", "wants_refund"],
  additionalProperties: false,
};

function extractions(count) {
  const dice = new Dice(3);
  const instruction = `Read the customer's message, and fill in a ticket as JSON with this schema: ${JSON.stringify(TICKET)}`;
  const response_format = { type: "json_schema", json_schema: { name: "ticket", schema: TICKET } };
  return times(count, () => chat(instruction, complaint(dice), { max_tokens: 256, response_format }));
}

/** About 100 tokens, which is less than a block of vLLM's prefix cache on a hybrid. */
const LABELLING = `Label the customer's message with one of these problems. late: the order has not come, or came after the day
that was promised. damaged: it came broken, bent, torn, wet or scratched. missing: a part, a cable or the manual was not in
the box. noisy: it works, but rattles, hums or squeaks. If more than one applies, choose the one that the customer names
first. Do not explain your choice, and do not greet the customer. Answer with the label only.`;

/** A table's rows. llama-server can return to a hybrid's state at the start of a user's message, but not inside one. */
function labellings(count, prefixRole) {
  const dice = new Dice(6);
  return times(count, () => {
    const [system, user] = [LABELLING, complaint(dice)];
    const body = chat(system, user, exactly(2));
    const joined = [{ role: "user", content: `${system}\n\n${user}` }];
    return prefixRole === "system" ? body : { ...body, messages: joined };
  });
}

/** Answers that all follow one long system message, as a batch's rows do. */
function sharedPrefix(count, answerTokens) {
  const dice = new Dice(7);
  const system = paragraph(dice, 36);
  return times(count, (_, index) => chat(system, `${index + 1}. ${question(dice)}`, exactly(answerTokens)));
}

/** Eight turns of one conversation. Its earlier answers are given, so that every contender reads the same text. */
function turns() {
  const dice = new Dice(8);
  const messages = [{ role: "system", content: persona(dice) }];
  return times(8, () => {
    messages.push({ role: "user", content: `${paragraph(dice, 3)} ${question(dice)}` });
    const body = { ...chat("", "", exactly(24)), messages: [...messages], prompt_cache_key: "turns" };
    messages.push({ role: "assistant", content: paragraph(dice, 1) });
    return body;
  });
}

const trickle = () => sharedPrefix(8, 16).map((body) => ({ ...body, prompt_cache_key: "trickle" }));

function scorings() {
  const dice = new Dice(4);
  return times(8, () => {
    const context = `${paragraph(dice, 14)}\nQuestion: Where was the order sent?\nAnswer:`;
    const prompt = dice.some(CITIES, 4, 4).map((city) => `${context} To ${city}.`);
    return { prompt, max_tokens: 1, echo: true, logprobs: 1, temperature: 0 };
  });
}

const wideTexts = (fields) =>
  chats(16, [1, 2], () => ({ ...exactly(48), ...fields })).map(({ messages, ...body }) => ({
    ...body,
    prompt: messages[1].content,
  }));

const mixedChats = (count) => chats(count, [1, 5], (dice) => exactly(dice.int(8, 64)));
const longPrompts = (count) => chats(count, [26, 26], () => exactly(1));
const loneChats = (count) => chats(count, [6, 6], () => exactly(96));

function longJobs() {
  const dice = new Dice(5);
  return times(128, (_, seed) => ({ prompt: times(1024, () => dice.int(0, 499)), seed, ...exactly(256) }));
}

export const MODELS = {
  "135M": { model: realModel, repository: "HuggingFaceTB/SmolLM2-135M-Instruct" },
  "1.7B": { model: smolLm2Large, repository: "HuggingFaceTB/SmolLM2-1.7B-Instruct" },
};
export const FORMATS = ["Q8_0", "Q4_K_M", "BF16"];
const RIVALS = ["release 2", "OpenVINO", "llama-server"];

/**
 * `peers` are the contenders beside Plateau. A workload with `engine` options runs on the engine alone, and one
 * with a `repository` runs in each format.
 */
export const WORKLOADS = {
  chats: { ...MODELS["135M"], bodies: mixedChats(48), peers: [...RIVALS, "bare loop"] },
  prefill: { ...MODELS["135M"], bodies: longPrompts(8), peers: RIVALS },
  alone: {
    ...MODELS["135M"],
    bodies: loneChats(3),
    oneAtATime: true,
    peers: [...RIVALS, "bare loop"],
  },
  "chats-1.7B": { ...MODELS["1.7B"], bodies: mixedChats(16), peers: RIVALS },
  "prefill-1.7B": { ...MODELS["1.7B"], bodies: longPrompts(2), peers: RIVALS },
  "alone-1.7B": { ...MODELS["1.7B"], bodies: loneChats(1), oneAtATime: true, peers: RIVALS },
  "prefix-1.7B": { ...MODELS["1.7B"], bodies: sharedPrefix(16, 48), peers: RIVALS },
  turns: { model: realModel, bodies: turns(), oneAtATime: true, peers: ["llama-server"] },
  trickle: { model: realModel, bodies: trickle(), oneAtATime: true, peers: ["llama-server"] },
  "hybrid-chats": { model: hybridModel08b, bodies: mixedChats(16), peers: ["llama-server"] },
  "hybrid-rows": { model: hybridModel08b, bodies: labellings(32, "user"), peers: ["llama-server"] },
  "hybrid-rows-system": { model: hybridModel08b, bodies: labellings(32, "system"), peers: ["llama-server"] },
  documents: { model: realModel, bodies: documents(false), peers: ["release 2", "llama-server"] },
  shuffled: { model: realModel, bodies: documents(true), peers: ["release 2", "llama-server"] },
  extraction: { model: realModel, bodies: extractions(24), peers: ["release 2", "llama-server"] },
  scoring: { model: realModel, bodies: scorings(), peers: ["release 2", "Plateau, sharing off"] },
  "top-p": {
    model: wideVocabularyModel,
    bodies: wideTexts({ temperature: 1, top_p: 0.95 }),
    peers: ["llama-server", "Plateau, greedy"],
  },
  schema: { model: wideVocabularyModel, bodies: extractions(8), peers: ["llama-server"] },
  slots: {
    model: () => generatedModel({ name: "thin", width: 128, heads: 2, kvHeads: 1, type: "Q8_0" }),
    bodies: longJobs(),
    engine: { slots: 128, context: 1280, kvTokens: 128 * 1280 },
    peers: ["Plateau, 16 slots"],
  },
  limits: {
    model: realModel,
    bodies: chats(32, [1, 2], () => ({ max_tokens: 4000, stop: ["."] })),
    engine: { kvTokens: 6144 },
    peers: ["Plateau, tight limit"],
  },
};
