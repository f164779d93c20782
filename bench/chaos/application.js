// The application: it submits jobs until it hears a 202, cancels a few, and keeps reading them all.
// It also runs batches, whose rows count in its usage.
import { setTimeout as sleep } from "node:timers/promises";
import { Dice } from "../../test/support/dice.js";
import { until } from "../../test/support/processes.js";

export const ADAPTER = "tuned";
export const ODD_CONTEXT = 512;

const RETRY_MS = 200;
const GIVE_UP_MS = 120_000;
const READS_AT_ONCE = 16;
const BATCH_ROWS = 40;

export class Application {
  refusals = 0;

  constructor(fleet, ledger, webhookUrl, seed) {
    Object.assign(this, { fleet, ledger, webhookUrl, seed });
  }

  /** Tries again while the API is away, or says that Redis is. */
  async #insist(...request) {
    const deadline = Date.now() + GIVE_UP_MS;
    for (;;) {
      const answer = await this.fleet
        .call(...request)
        .catch((error) => ({ status: 503, body: error.message }));
      if (answer.status !== 503) return answer;
      if (Date.now() > deadline)
        throw new Error(`The service did not come back: ${JSON.stringify(answer.body)}`);
      this.refusals++;
      await sleep(RETRY_MS);
    }
  }

  async submit(index) {
    const dice = new Dice(this.seed * 1_000_000 + index);
    const fate = dice.weighted({ run: 18, cancel: 1, expire: 1 });
    // The odd worker of a rollout can run only the plain ones.
    const kind = dice.weighted({ plain: 8, long: 1, tuned: 1 });
    const prompt = `Job ${index}:`.padEnd(kind === "long" ? ODD_CONTEXT : 0, ".");
    const model = kind === "tuned" ? ADAPTER : undefined;
    const job = {
      url: "/v1/completions",
      // With no seed, a second run gives other text, so an overwritten result cannot hide.
      body: { model, prompt, max_tokens: dice.int(20, 300), temperature: 1, ignore_eos: true },
      priority: dice.int(1, 10),
      timeout_seconds: fate === "expire" ? dice.int(50, 2000) / 1000 : undefined,
      webhook_url: this.webhookUrl,
    };
    const { status, body } = await this.#insist("POST", "/v1/jobs", job, {
      "idempotency-key": `job-${index}`,
    });
    if (status !== 202) throw new Error(`Job ${index} was answered ${status}: ${JSON.stringify(body)}`);
    this.ledger.accept(body.id, fate);
    if (fate !== "cancel") return;
    await sleep(dice.int(0, 300));
    await this.#insist("POST", `/v1/jobs/${body.id}/cancel`);
  }

  /** A try that got no answer may have made a batch too, so `readBatches` goes by the API's list. */
  async submitBatch(round) {
    const rows = Array.from({ length: BATCH_ROWS }, (_, row) => {
      return {
        prompt: `Round ${round}, row ${row}:`,
        max_tokens: 100 + 5 * row,
        temperature: 1,
        ignore_eos: true,
      };
    });
    await until(
      () => this.fleet.submitBatch(rows).catch(() => sleep(RETRY_MS)),
      "a batch to be taken",
      GIVE_UP_MS,
    );
  }

  async readBatches() {
    for (let query = ""; query !== undefined; ) {
      const { data, has_more, last_id } = (await this.#insist("GET", `/v1/batches${query}`)).body;
      for (const { id } of data) this.ledger.sawRows(id, await this.fleet.finishedBatch(id), BATCH_ROWS);
      query = has_more ? `?after=${last_id}` : undefined;
    }
  }

  async readUsage() {
    this.ledger.sawUsage((await this.#insist("GET", "/v1/usage")).body.data);
  }

  async read(ids) {
    const left = [...ids];
    const reader = async () => {
      for (let id = left.pop(); id; id = left.pop()) {
        const { status, body } = await this.#insist("GET", `/v1/jobs/${id}`);
        if (status === 200) this.ledger.sawJob(body);
        else if (status === 404) this.ledger.sawMissing(id);
        else throw new Error(`Reading ${id} was answered ${status}: ${JSON.stringify(body)}`);
      }
    };
    await Promise.all(Array.from({ length: READS_AT_ONCE }, reader));
  }
}
