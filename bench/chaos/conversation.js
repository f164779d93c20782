// A conversation of stored responses about pictures, with a hybrid model that sees. Its turns are greedy, so a quiet
// engine that is given the whole conversation at once, and keeps no prefix, must answer each in the very same bits.
import { isDeepStrictEqual } from "node:util";
import { Engine } from "../../dist/runner/engine.js";
import { DEVICE } from "../../test/support/device.js";
import { Dice } from "../../test/support/dice.js";
import { imagePart, scene, stored } from "../../test/support/pictures.js";
import { seeingModel } from "../../test/support/seeing-models.js";

export const HYBRID = "hybrid";
export const hybridPath = async () => (await seeingModel("qwen35")).path;

const SETTINGS = {
  temperature: 0,
  include: ["message.output_text.logprobs"],
  // Digits alone make an answer that never ends early, and that has the same tokens in the next turn's prompt.
  logit_bias: Object.fromEntries([...Buffer.from("0123456789")].map((token) => [token, 100])),
};

/** The text, and the logprob of each of its tokens. */
const answerOf = (response) => response.output[0].content[0];

export class Conversation {
  /** Each is `{ input, tokens, withPicture, id, response }`. */
  turns = [];
  #dice;

  constructor(number, seed) {
    this.number = number;
    this.#dice = new Dice(seed * 1_000_000 - number - 1);
  }

  /** Without compression a picture is large enough to wait in the store. */
  async #newPicture() {
    const tiff = await stored(scene(10 * this.number + this.turns.length))
      .tiff({ compression: "none" })
      .toBuffer();
    return { type: "input_image", image_url: imagePart(tiff, "image/tiff").image_url.url };
  }

  /** `run(body, key)` gives the job of a request once it has ended. After a turn that failed, there are no more. */
  async takeTurn(run, { withPicture, tokens = this.#dice.int(20, 120) }) {
    const previous = this.turns.at(-1);
    if (previous && !previous.response) return;
    const key = `conversation-${this.number}-${this.turns.length}`;
    const content = [...(withPicture ? [await this.#newPicture()] : []), { type: "input_text", text: key }];
    const input = [{ role: "user", content }];
    const body = { model: HYBRID, input, max_output_tokens: tokens, ...SETTINGS };
    const { id, result } = await run({ ...body, previous_response_id: previous?.response.id }, key);
    this.turns.push({ input, tokens, withPicture, id, response: result });
  }

  /** The turns that took all of the prompt before theirs from a kept prefix. */
  resumedTurns() {
    const usages = this.turns.flatMap(({ response }) => response?.usage ?? []);
    return usages
      .slice(1)
      .filter((usage, at) => usage.input_tokens_details.cached_tokens >= usages[at].input_tokens);
  }

  /** The ids of the turns that `engine` answers otherwise. */
  async *wrongTurns(engine) {
    const past = [];
    for (const { input, tokens, id, response } of this.turns) {
      if (!response) return;
      past.push(...input);
      const expected = await engine.respond({ input: past, max_output_tokens: tokens, ...SETTINGS });
      const answer = answerOf(response);
      if (answer.logprobs.length !== tokens || !isDeepStrictEqual(answer, answerOf(expected))) yield id;
      past.push({ role: "assistant", content: answer.text });
    }
  }
}

export async function checkConversations(conversations, context) {
  const problems = [];
  const settings = { device: DEVICE, threads: 1, slots: 1, context, prefixSharing: false };
  const engine = await Engine.open({ model: await hybridPath(), ...settings });
  try {
    for (const conversation of conversations)
      for await (const id of conversation.wrongTurns(engine))
        problems.push(`${id} is not the answer that a quiet engine gives.`);
  } finally {
    await engine.close();
  }
  const resumed = conversations.flatMap((conversation) => conversation.resumedTurns()).length;
  if (resumed === 0) problems.push("No turn went on from a kept prefix.");
  const turns = conversations.flatMap(({ turns }) => turns);
  return {
    problems,
    turns: turns.length,
    withPictures: turns.filter((turn) => turn.withPicture).length,
    resumed,
  };
}
