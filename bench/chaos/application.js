// The application: it submits jobs until it hears a 202, cancels a few, and keeps reading them all.
// It also holds conversations, uploads files, and runs batches. Each request goes to the next API replica.
import { hash, randomBytes, randomUUID } from "node:crypto";
import { request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { Dice } from "../../test/support/dice.js";
import { until } from "../../test/support/processes.js";
import { Conversation, HYBRID } from "./conversation.js";
import { isFinal } from "./ledger.js";

export const MODEL = "tiny";
export const ADAPTER = "tuned";
export const ODD_CONTEXT = 512;
export const SLOTS = 4;

const RETRY_MS = 200;
const GIVE_UP_MS = 120_000;
const READS_AT_ONCE = 16;
const NEW_CONVERSATIONS = 2;
const LONG_TURN_TOKENS = 400;
const BATCH_ROWS = 40;
/** More than one part of an upload to S3. */
const UPLOAD_BYTES = 20 * 2 ** 20;

/** A multipart form, as the arguments of `call` that follow the path. */
async function formOf(purpose, content, key) {
  const form = new FormData();
  form.set("purpose", purpose);
  form.set("file", new Blob([content]), "upload");
  const encoded = new Response(form);
  const headers = { "content-type": encoded.headers.get("content-type"), "idempotency-key": key };
  return [new Uint8Array(await encoded.arrayBuffer()), headers];
}

export class Application {
  refusals = 0;
  conversations = [];
  /** The conversations that have more turns to take. */
  #ongoing = [];
  #calls = 0;

  constructor(apis, ledger, webhookUrl, seed) {
    Object.assign(this, { apis, ledger, webhookUrl, seed });
  }

  /** Tries again while an API is away, or says that Redis or the store is. */
  async #insist(...call) {
    const deadline = Date.now() + GIVE_UP_MS;
    for (;;) {
      const answer = await this.apis[this.#calls++ % this.apis.length]
        .call(...call)
        .catch((error) => ({ status: 503, body: error.message }));
      if (answer.status !== 503) return answer;
      if (Date.now() > deadline)
        throw new Error(`The service did not come back: ${JSON.stringify(answer.body)}`);
      this.refusals++;
      await sleep(RETRY_MS);
    }
  }

  async #submit(job, key, fate) {
    const announced = { ...job, webhook_url: this.webhookUrl };
    const { status, body } = await this.#insist("POST", "/v1/jobs", announced, { "idempotency-key": key });
    if (status !== 202) throw new Error(`${key} was answered ${status}: ${JSON.stringify(body)}`);
    this.ledger.accept(body.id, fate);
    return body.id;
  }

  async submit(index) {
    const dice = new Dice(this.seed * 1_000_000 + index);
    const fate = dice.weighted({ run: 18, cancel: 1, expire: 1 });
    // The odd worker of a rollout can run only the plain ones.
    const kind = dice.weighted({ plain: 8, long: 1, tuned: 1 });
    const prompt = `Job ${index}:`.padEnd(kind === "long" ? ODD_CONTEXT : 0, ".");
    const model = kind === "tuned" ? ADAPTER : MODEL;
    const prompt_cache_key = dice.pick([undefined, `key-${index % 8}`]);
    const job = {
      url: "/v1/completions",
      // With no seed, a second run gives other text, so an overwritten result cannot hide.
      body: {
        model,
        prompt,
        prompt_cache_key,
        max_tokens: dice.int(20, 300),
        temperature: 1,
        ignore_eos: true,
      },
      priority: dice.int(1, 10),
      timeout_seconds: fate === "expire" ? dice.int(50, 2000) / 1000 : undefined,
    };
    const id = await this.#submit(job, `job-${index}`, fate);
    if (fate !== "cancel") return;
    await sleep(dice.int(0, 300));
    await this.#insist("POST", `/v1/jobs/${id}/cancel`);
  }

  #respond = async (body, key) => {
    const id = await this.#submit({ url: "/v1/responses", body, priority: 1 }, key, "run");
    for (const deadline = Date.now() + GIVE_UP_MS; Date.now() < deadline; ) {
      const job = await this.#readJob(id, "?wait=5");
      if (job && isFinal(job)) return job;
    }
    throw new Error(`${id}, which is ${key}, did not end.`);
  };

  #newConversations(count) {
    const first = this.conversations.length;
    for (let made = 0; made < count; made++)
      this.conversations.push(new Conversation(first + made, this.seed));
    return this.conversations.slice(first);
  }

  /**
   * Starts long turns until more are running than one worker has slots, so that both workers are in the middle of some.
   * Gives `ended`, a promise of the end of them all.
   */
  async occupyBothWorkers() {
    let ended;
    let isIdle = true;
    const areBothBusy = async () => {
      if (isIdle) {
        await ended;
        isIdle = false;
        const turns = this.#newConversations(2 * SLOTS).map((each) =>
          each.takeTurn(this.#respond, { tokens: LONG_TURN_TOKENS }),
        );
        ended = Promise.all(turns);
        void Promise.allSettled([ended]).then(() => {
          isIdle = true;
        });
      }
      return (await this.#ok("GET", `/v1/jobs?status=in_progress&model=${HYBRID}`)).data.length > SLOTS;
    };
    await until(areBothBusy, "both workers to be busy", GIVE_UP_MS);
    return { ended };
  }

  /**
   * The new conversations and those of the round before each take two turns. The older ones have had time to move to
   * the store, and a second turn follows its first soon enough to find a kept prefix.
   */
  async converse() {
    const older = this.#ongoing;
    this.#ongoing = this.#newConversations(NEW_CONVERSATIONS);
    await Promise.all(
      [...older, ...this.#ongoing].map(async (conversation) => {
        for (const withPicture of [true, false]) await conversation.takeTurn(this.#respond, { withPicture });
      }),
    );
  }

  async #ok(...call) {
    const { status, body } = await this.#insist(...call);
    if (status === 200) return body;
    throw new Error(`${call[0]} ${call[1]} was answered ${status}: ${JSON.stringify(body)}`);
  }

  async #upload(purpose, content, key) {
    const { id } = await this.#ok("POST", "/v1/files", ...(await formOf(purpose, content, key)));
    this.ledger.acceptFile(id, hash("sha256", content));
    return id;
  }

  async uploadLargeFile(round) {
    await this.#upload("user_data", randomBytes(UPLOAD_BYTES), `file-${round}`);
  }

  /** Sends all of an upload but its end, and leaves the connection open. */
  async beginUpload() {
    const [form, headers] = await formOf("user_data", Buffer.alloc(UPLOAD_BYTES), randomUUID());
    const upload = request(`${this.apis[0].url}/v1/files`, { method: "POST", headers, agent: false });
    upload.on("error", () => {}).write(form.subarray(0, -1024));
  }

  async submitBatch(round) {
    const rows = Array.from({ length: BATCH_ROWS }, (_, row) => {
      const prompt = `Round ${round}, row ${row}:`;
      const body = { model: MODEL, prompt, max_tokens: 100 + 5 * row, temperature: 1, ignore_eos: true };
      return `${JSON.stringify({ custom_id: String(row), url: "/v1/completions", body })}\n`;
    });
    const input_file_id = await this.#upload("batch", rows.join(""), `rows-${round}`);
    const batch = { input_file_id, endpoint: "/v1/completions" };
    const { id } = await this.#ok("POST", "/v1/batches", batch, { "idempotency-key": `batch-${round}` });
    this.ledger.acceptBatch(id);
  }

  async *#list(path) {
    for (let query = ""; query !== undefined; ) {
      const { data, has_more, last_id } = await this.#ok("GET", path + query);
      yield* data;
      query = has_more ? `?after=${last_id}` : undefined;
    }
  }

  /** It goes by the API's lists, where a try that got no answer could have left a second batch or file. */
  async readBatchesAndFiles() {
    const [api] = this.apis;
    for await (const { id } of this.#list("/v1/batches"))
      this.ledger.sawRows(id, await api.finishedBatch(id, GIVE_UP_MS), BATCH_ROWS);
    for await (const { id, purpose } of this.#list("/v1/files")) {
      if (purpose === "batch_output") continue;
      const content = await fetch(`${api.url}/v1/files/${id}/content`);
      this.ledger.sawFile(id, hash("sha256", Buffer.from(await content.arrayBuffer())));
    }
  }

  async readUsage() {
    this.ledger.sawUsage((await this.#insist("GET", "/v1/usage")).body.data);
  }

  async #readJob(id, query = "") {
    const askedAfterEnd = this.ledger.hasEnded(id);
    const { status, body } = await this.#insist("GET", `/v1/jobs/${id}${query}`);
    if (status === 404) return this.ledger.sawMissing(id);
    if (status !== 200) throw new Error(`Reading ${id} was answered ${status}: ${JSON.stringify(body)}`);
    this.ledger.sawJob(body, { askedAfterEnd });
    return body;
  }

  async read(ids) {
    const left = [...ids];
    const reader = async () => {
      for (let id = left.pop(); id; id = left.pop()) await this.#readJob(id);
    };
    await Promise.all(Array.from({ length: READS_AT_ONCE }, reader));
  }
}
