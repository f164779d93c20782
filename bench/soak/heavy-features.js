// The heavy mix's work for a hybrid that sees: the largest pictures, full pools of kept prefixes, and Anthropic's route.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import sharp from "sharp";
import { Dice } from "../../test/support/dice.js";
import { chat, LARGE_BODY, times, upload } from "../../test/support/heavy.js";
import { nextTurn } from "./coverage.js";
import { filePart, noisyPicture, randomPdf } from "./files.js";
import { HYBRID } from "./kinds.js";

const flat = (width, height) => sharp({ create: { width, height, channels: 3, background: "teal" } });

/** Each is just inside one limit. */
export async function largestFiles() {
  const dice = new Dice(1);
  return {
    "16 MiB": await noisyPicture(dice, 2350, 2350).png({ compressionLevel: 0 }).toBuffer(),
    "120 million pixels": await flat(12_000, 10_000).jpeg().toBuffer(),
    "256 MiB to decode": await flat(4000, 4000).webp({ effort: 0 }).toBuffer(),
    "pages that fill the context": randomPdf(dice, 3),
  };
}

/** The text comes first, so that no job shares another's picture. */
const about = (part, text) =>
  chat({
    model: HYBRID,
    messages: [{ role: "user", content: [{ type: "text", text: String(text) }, part] }],
  });

export class FeatureWork {
  constructor(service, coverage, files) {
    Object.assign(this, { service, coverage, files });
  }

  /** Each file is sent `count` times in a job, once as an upload, and the largest also in messages. */
  async run(count) {
    const files = Object.values(this.files);
    await Promise.all([
      ...files.map((bytes) => times(count, (at) => this.#job(about(filePart(bytes), at)))),
      ...files.map((bytes) => this.#uploaded(bytes)),
      times(count, (at) => this.#message(this.files["16 MiB"], at)),
      this.converse(10 * count),
    ]);
  }

  /** On each model. A conversation takes most of a context, so twenty fill a pool. */
  converse(count) {
    return times(2 * count, (at) => this.#conversation(at % 2 ? HYBRID : "tiny"));
  }

  async #job(body) {
    const job = await this.service.run(body);
    assert.equal(job.status, "completed", JSON.stringify(job.error));
    assert.equal(job.memory.retained_bytes, 0);
    this.coverage.addReceipt(job.memory);
    return job;
  }

  async #uploaded(bytes) {
    const { id } = (await upload(this.service, [bytes], "user_data")).body;
    const { memory } = await this.#job(about({ type: "file", file: { file_id: id } }, "upload"));
    this.coverage.add("uploads", memory.images_encoded > 0);
  }

  /** The largest body that there is: 16 MiB of picture, and 4 MiB beside it. */
  async #message(png, at) {
    const source = { type: "base64", media_type: "image/png", data: png.toString("base64") };
    const { chat_template_kwargs } = LARGE_BODY;
    const body = { ...about({ type: "image", source }, `m${at}`), chat_template_kwargs, stream: true };
    const answer = await this.service.call("POST", "/v1/messages", body);
    assert.match(JSON.stringify(answer.body), /event: message_stop/);
    this.coverage.add("messages");
  }

  async #conversation(model) {
    const key = randomUUID();
    const body = chat({
      model,
      messages: [{ role: "user", content: key.repeat(22) }],
      prompt_cache_key: key,
    });
    const first = await this.#job(body);
    this.coverage.addTurns(first, await this.#job(nextTurn(body, first.result)));
  }
}
