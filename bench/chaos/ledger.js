// Everything that was ever said about each accepted job, by the API or by a webhook, and whether it agrees.
import { isDeepStrictEqual } from "node:util";
import { Webhook } from "standardwebhooks";
import { LONG_RESULT_BYTES } from "../../dist/queue/job/record.js";

export const isFinal = (job) => job.status !== "queued" && job.status !== "in_progress";

/** How a job may end if it does not complete, by what the application meant for it. None may fail. */
const OTHER_ENDING = { cancel: "cancelled", expire: "expired" };

/** A completion and a response name their counts differently. */
function countsOf({ model, usage }) {
  return {
    model,
    requests: 1,
    input_tokens: usage.prompt_tokens ?? usage.input_tokens,
    cached_tokens: (usage.prompt_tokens_details ?? usage.input_tokens_details).cached_tokens,
    output_tokens: usage.completion_tokens ?? usage.output_tokens,
  };
}

function sumByModel(rows) {
  const sums = {};
  for (const { date: _date, model, ...counts } of rows) {
    sums[model] ??= {};
    for (const [name, count] of Object.entries(counts)) sums[model][name] = (sums[model][name] ?? 0) + count;
  }
  return sums;
}

export class Ledger {
  /** By job id: `{ fate, final, calls, taken }`. A webhook may come before the caller has heard its 202. */
  #jobs = new Map();
  #problems = new Set();
  #rowReplies = [];
  #usage;
  /** The ids of batches and files that were accepted and have not been read back, with each file's digest. */
  #unread = new Map();
  accepted = new Set();
  reads = 0;

  constructor(secret) {
    this.verifier = new Webhook(secret);
  }

  #entry(id) {
    if (!this.#jobs.has(id)) this.#jobs.set(id, { final: null, calls: [], taken: false });
    return this.#jobs.get(id);
  }

  accept(id, fate) {
    this.accepted.add(id);
    this.#entry(id).fate = fate;
  }

  acceptBatch(id) {
    this.#unread.set(id, null);
  }

  acceptFile(id, digest) {
    this.#unread.set(id, digest);
  }

  sawFile(id, digest) {
    if (this.#unread.has(id) && this.#unread.get(id) !== digest) this.#problems.add(`${id} has changed.`);
    this.#sawListed(id);
  }

  #sawListed(id) {
    if (!this.#unread.delete(id)) this.#problems.add(`${id} is a second one for its idempotency key.`);
  }

  hasEnded(id) {
    return this.#entry(id).final !== null;
  }

  /** A reading that was asked for before the job was known to have ended may be of an earlier moment, and arrive late. */
  sawJob({ webhook: _changing, ...job }, { askedAfterEnd = true } = {}) {
    this.reads++;
    const entry = this.#entry(job.id);
    if (entry.final && (askedAfterEnd || isFinal(job)) && !isDeepStrictEqual(entry.final, job)) {
      const fields = Object.keys(job).filter((name) => !isDeepStrictEqual(entry.final[name], job[name]));
      this.#problems.add(`${job.id} changed after it was ${entry.final.status}: ${fields.join(", ")}.`);
    }
    if (isFinal(job)) entry.final ??= job;
  }

  sawMissing(id) {
    this.#problems.add(`${id} got a 202, and was then not found.`);
  }

  /** `taken` says that the receiver answered 2xx. */
  sawCall({ headers, body }, taken) {
    const { data } = JSON.parse(body);
    try {
      this.verifier.verify(body, headers);
    } catch {
      this.#problems.add(`A webhook of ${data.id} did not verify.`);
    }
    const entry = this.#entry(data.id);
    entry.calls.push({ id: headers["webhook-id"], body });
    entry.taken ||= taken;
  }

  /** `responses` are those of a finished batch, which should have `count` rows. */
  sawRows(id, responses, count) {
    this.#sawListed(id);
    const replies = responses.filter((response) => response.status_code === 200).map(({ body }) => body);
    if (replies.length !== count)
      this.#problems.add(`${id} has ${replies.length} answers for ${count} rows.`);
    this.#rowReplies.push(...replies);
  }

  /** `days` is the last reading of /v1/usage. */
  sawUsage(days) {
    this.#usage = sumByModel(days);
  }

  #usageOfReplies() {
    const replies = [
      ...this.#rowReplies,
      ...[...this.#jobs.values()].flatMap(({ final }) => final?.result ?? []),
    ];
    return sumByModel(replies.map(countsOf));
  }

  unfinished() {
    return [...this.accepted].filter((id) => !this.#entry(id).final);
  }

  unannounced() {
    return [...this.accepted].filter((id) => !this.#entry(id).taken);
  }

  problems() {
    const problems = [
      ...this.#problems,
      ...this.unfinished().map((id) => `${id} never reached a final state.`),
      ...this.unannounced().map((id) => `${id} got no webhook.`),
      ...[...this.#unread.keys()].map((id) => `${id} was accepted, and is in no list.`),
    ];
    if (this.#usage && !isDeepStrictEqual(this.#usage, this.#usageOfReplies()))
      problems.push(`The usage is not the sum of the replies: ${JSON.stringify(this.#usage)}.`);
    for (const [id, { fate, final, calls }] of this.#jobs) {
      if (final && final.status !== "completed" && final.status !== OTHER_ENDING[fate]) {
        problems.push(`${id} ended as ${final.status} through no fault of its own: ${final.error?.message}`);
      }
      if (final?.memory?.retained_bytes > 0) problems.push(`${id} left memory in its engine.`);
      if (!this.accepted.has(id)) problems.push(`${id} is a second job for one idempotency key.`);
      if (calls.some((call) => !isDeepStrictEqual(call, calls[0])))
        problems.push(`${id} has two different events.`);
      if (!final || calls.length === 0) continue;
      const { status, result = null, error = null } = JSON.parse(calls[0].body).data;
      // An event leaves a long result out.
      const announced =
        Buffer.byteLength(JSON.stringify(final.result)) > LONG_RESULT_BYTES ? null : final.result;
      if (!isDeepStrictEqual([status, result, error], [final.status, announced, final.error])) {
        problems.push(`The webhook of ${id} does not match the job.`);
      }
    }
    return problems;
  }

  summary() {
    const entries = [...this.#jobs.values()];
    const endings = {};
    for (const { final } of entries) {
      const ending =
        final?.status === "failed" ? `failed (${final.error.code})` : (final?.status ?? "unfinished");
      endings[ending] = (endings[ending] ?? 0) + 1;
    }
    return {
      endings,
      rows: this.#rowReplies.length,
      usage: this.#usageOfReplies(),
      weights: new Set(entries.flatMap(({ final }) => final?.result?.system_fingerprint ?? [])).size,
      rerun: entries.filter(({ final }) => final?.attempts > 1).length,
      calls: entries.reduce((sum, { calls }) => sum + calls.length, 0),
    };
  }
}
