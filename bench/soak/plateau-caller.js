// Sends each item of the mix to Plateau as an application would, and says how it ended.
import { setTimeout as sleep } from "node:timers/promises";
import { upload } from "../../test/support/heavy.js";
import { Coverage, nextTurn } from "./coverage.js";
import { StoreReader } from "./store-reader.js";

const BATCH_POLL_MS = 200;
const STREAM_END = /(data: \[DONE\]|event: message_stop\n.*)\n\n$/;

function endingOf(status, error) {
  if (error?.type === "invalid_request_error" && status !== "expired" && status !== "cancelled")
    return "refused";
  return status === "failed" ? `failed: ${error?.message}` : status;
}

/** Resolves to the whole reply, or to null if the item has its caller hang up first. */
export async function postDirect(base, { url, body, stopAfterMs }) {
  const signal = stopAfterMs === undefined ? undefined : AbortSignal.timeout(stopAfterMs);
  const request = {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify(body),
  };
  try {
    const response = await fetch(base + url, { ...request, signal });
    return { status: response.status, text: await response.text() };
  } catch (error) {
    if (signal?.aborted) return null;
    throw error;
  }
}

export class Caller {
  receipts = 0;
  retaining = 0;
  coverage = new Coverage();
  #tickets = 0;
  #storeReader;

  /** `owed` gets a ticket for each webhook that is asked for. `application` has a BullMQ queue and its events. */
  constructor(fleet, webhookUrl, owed, application) {
    Object.assign(this, { fleet, webhookUrl, owed, application });
    this.#storeReader = new StoreReader(fleet, this.coverage);
  }

  async run(item) {
    const ticket = String(this.#tickets++);
    await this.#storeReader.readOne();
    if (item.via === "batch") return this.#batch(item, ticket);
    if (item.via === "queue") return this.#queue(item);
    if (item.via === "response") return this.#response(item);
    if (item.via === "conversation") return this.#conversation(item);
    if (item.via === "upload") return this.#upload(item);
    return item.via === "direct" ? this.#direct(item) : this.#job(item, ticket);
  }

  #read(receipt) {
    this.receipts++;
    if (receipt.retained_bytes !== 0) this.retaining++;
    this.coverage.addReceipt(receipt);
  }

  #webhook(ticket) {
    this.owed.add(ticket);
    return { webhook_url: this.webhookUrl, metadata: { ticket } };
  }

  async #direct(item) {
    const reply = await postDirect(this.fleet.url, item);
    if (!reply) return "hung up";
    const whole = !item.body.stream || STREAM_END.test(reply.text);
    this.coverage.add("messages", whole && reply.text.includes('"type":"message"'));
    return reply.status === 200 && whole ? "completed" : `${reply.status}: ${reply.text.slice(-200)}`;
  }

  async #response({ url, body, turns }) {
    const { fleet } = this;
    let id;
    for (let turn = 0; turn < turns; turn++) {
      const { status, text } = await postDirect(fleet.url, {
        url,
        body: { ...body, previous_response_id: id },
      });
      id = /resp_\w+/.exec(text)?.[0];
      const rest = body.background ? (await fleet.call("GET", `${url}/${id}?stream=true`)).body : text;
      if (status !== 200 || !/"usage":{"input_tokens"/.test(rest))
        return `${status}: ${JSON.stringify(rest).slice(-200)}`;
    }
    return "completed";
  }

  async #conversation({ body }) {
    const first = await this.fleet.run(body);
    const second = first.result ? await this.fleet.run(nextTurn(body, first.result)) : first;
    if (second.result) {
      for (const { memory } of [first, second]) this.#read(memory);
      this.coverage.addTurns(first, second);
    }
    return endingOf(second.status, second.error);
  }

  async #upload({ bytes, bodyWith }) {
    const { fleet } = this;
    const file = (await upload(fleet, [bytes], "user_data")).body;
    const { status, error, memory } = await fleet.run(bodyWith({ type: "file", file: { file_id: file.id } }));
    await fleet.call("DELETE", `/v1/files/${file.id}`);
    this.#read(memory);
    this.coverage.add("uploads", memory.images_encoded > 0);
    return endingOf(status, error);
  }

  /** The job is removed only once it has been read, since BullMQ cannot wait for one that is gone. */
  async #queue({ url, body }) {
    const { queue, events } = this.application;
    const job = await queue.add("soak", { url, body });
    try {
      this.#read((await job.waitUntilFinished(events)).memory);
      return "completed";
    } catch (error) {
      const { stacktrace } = await queue.getJob(job.id);
      return /^4\d\d /.test(stacktrace[0]) ? "refused" : `failed: ${error.message}`;
    } finally {
      await job.remove();
    }
  }

  async #job({ url, body, via, webhook, stopAfterMs, timeoutSeconds }, ticket) {
    const { fleet } = this;
    const submission = { url, body, timeout_seconds: timeoutSeconds, ...(webhook && this.#webhook(ticket)) };
    const { status, body: accepted } = await fleet.call("POST", "/v1/jobs", submission);
    if (status !== 202) return endingOf("failed", accepted.error);
    const path = `/v1/jobs/${accepted.id}`;
    if (via === "events") await (await fetch(`${fleet.url}${path}/events`)).text();
    if (stopAfterMs !== undefined) {
      await sleep(stopAfterMs);
      await fleet.call("POST", `${path}/cancel`);
    }
    const job = await fleet.finished(accepted.id);
    if (job.memory || job.status === "completed") this.#read(job.memory);
    // A job with a webhook changes as that is delivered.
    if (!webhook) this.#storeReader.follow(job);
    return endingOf(job.status, job.error);
  }

  async #batch({ rows }, ticket) {
    const { fleet } = this;
    const lines = rows.map((row, index) =>
      JSON.stringify({ custom_id: `row-${index}`, method: "POST", ...row }),
    );
    const file = (await upload(fleet, [lines.join("\n")])).body;
    if (!file.id) return `an upload: ${JSON.stringify(file)}`;
    const order = {
      input_file_id: file.id,
      endpoint: rows[0].url,
      completion_window: "24h",
      ...this.#webhook(ticket),
    };
    let batch = (await fleet.call("POST", "/v1/batches", order)).body;
    while (["validating", "in_progress", "finalizing"].includes(batch.status)) {
      await sleep(BATCH_POLL_MS);
      batch = (await fleet.call("GET", `/v1/batches/${batch.id}`)).body;
    }
    if (batch.request_counts?.completed !== rows.length) return `a batch: ${JSON.stringify(batch)}`;
    const response = await fetch(`${fleet.url}/v1/files/${batch.output_file_id}/content`);
    const output = await response.text();
    if (!response.ok) return `a download: ${output}`;
    for (const line of output.trimEnd().split("\n")) this.#read(JSON.parse(line).memory);
    return batch.status;
  }
}
