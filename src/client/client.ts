// A typed client for the job routes. For OpenAI's routes, use OpenAI's own SDK.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { type ErrorBody, PlateauError } from "../protocol/errors.js";
import type { ModelInfo, WorkerInfo } from "../protocol/fleet.js";
import type { ReplyChunk } from "../protocol/reply.js";
import type { Job } from "../queue/job-record.js";
import type { JobSubmission } from "../queue/submission.js";
import { readServerEvents } from "./server-events.js";

export interface ClientOptions {
  /** The default is http://127.0.0.1:8080. */
  baseUrl?: string;
  apiKey?: string;
  /** How often a call is tried again after a 429, a 502 to 504 or a broken connection. The default is 5. */
  maxRetries?: number;
  /** Sent with every request. */
  headers?: Record<string, string>;
}

export interface CallOptions {
  signal?: AbortSignal;
}

export type JobEvent =
  | { type: "status"; job: Job }
  | { type: "chunk"; chunk: ReplyChunk }
  /** The job started over, so the chunks so far are void. */
  | { type: "restart" };

interface Call extends CallOptions {
  body?: unknown;
  headers?: Record<string, string>;
}

interface Page<Item> {
  data: Item[];
  last_id: string | null;
  has_more: boolean;
}

const PASSING_STATUSES = new Set([429, 502, 503, 504]);
/** Shorter than the idle limits of common proxies. */
const POLL_SECONDS = 50;

/** A proxy's error has no body of ours. */
function errorOf(status: number, error: ErrorBody | undefined): PlateauError {
  const message = error?.message ?? `The server answered ${status}.`;
  return new PlateauError(status, error?.code ?? "http_error", message, error?.param);
}

function jobPath(id: string): string {
  return `/v1/jobs/${encodeURIComponent(id)}`;
}

export class Client {
  readonly #baseUrl: string;
  readonly #headers: Record<string, string>;
  readonly #maxRetries: number;

  constructor({ baseUrl = "http://127.0.0.1:8080", apiKey, maxRetries = 5, headers }: ClientOptions = {}) {
    // OpenAI's SDKs take the address with /v1 at its end, and people pass the same one here.
    this.#baseUrl = new URL(baseUrl).href.replace(/(\/v1)?\/*$/, "");
    this.#headers = { ...headers, ...(apiKey && { authorization: `Bearer ${apiKey}` }) };
    this.#maxRetries = maxRetries;
  }

  /** Without an `idempotencyKey` one is made, so that a retry never makes a second job. */
  submit(job: JobSubmission, options: CallOptions & { idempotencyKey?: string } = {}): Promise<Job> {
    const headers = {
      "content-type": "application/json",
      "idempotency-key": options.idempotencyKey ?? randomUUID(),
    };
    return this.#json("POST", "/v1/jobs", { signal: options.signal, headers, body: job });
  }

  get(id: string, options?: CallOptions): Promise<Job> {
    return this.#json("GET", jobPath(id), options);
  }

  /** Resolves once the job has ended, whichever way. Aborting stops the wait and not the job. */
  async wait(id: string, options?: CallOptions): Promise<Job> {
    for (;;) {
      const job = await this.#json<Job>("GET", `${jobPath(id)}?wait=${POLL_SECONDS}`, options);
      if (job.finished_at !== null) return job;
    }
  }

  cancel(id: string, options?: CallOptions): Promise<Job> {
    return this.#json("POST", `${jobPath(id)}/cancel`, options);
  }

  async delete(id: string, options?: CallOptions): Promise<void> {
    await this.#json("DELETE", jobPath(id), options);
  }

  /** Every job of the key's owner, newest first. */
  async *list(options?: CallOptions): AsyncGenerator<Job> {
    for (let after = ""; ; ) {
      const page = await this.#json<Page<Job>>("GET", `/v1/jobs?limit=100${after}`, options);
      yield* page.data;
      if (!page.has_more) return;
      after = `&after=${page.last_id}`;
    }
  }

  /** Ends after the job's final status. A stream that breaks is taken up where it stopped. */
  async *events(id: string, { signal }: CallOptions = {}): AsyncGenerator<JobEvent> {
    let lastId = "0";
    for (let breaks = 0; ; breaks++) {
      const call = { signal, headers: { "last-event-id": lastId } };
      const { body } = await this.#send("GET", `${jobPath(id)}/events`, call);
      let cause: unknown = new Error(`The events of ${id} stopped before its end.`);
      try {
        for await (const { id: eventId, event, data } of readServerEvents(
          body as AsyncIterable<Uint8Array>,
        )) {
          const value = JSON.parse(data);
          // Asking again gets the same error with its status, if it lasts.
          if (event === "error") throw errorOf(503, value.error);
          if (event === "status") yield { type: event, job: value };
          else if (event === "chunk") yield { type: event, chunk: value };
          else if (event === "restart") yield { type: event };
          if (eventId === "end") return;
          lastId = eventId ?? lastId;
          breaks = 0;
        }
      } catch (error) {
        cause = error;
      }
      await this.#backOff(breaks, cause, signal);
    }
  }

  async models(options?: CallOptions): Promise<ModelInfo[]> {
    return (await this.#json<Page<ModelInfo>>("GET", "/v1/models", options)).data;
  }

  async workers(options?: CallOptions): Promise<WorkerInfo[]> {
    return (await this.#json<Page<WorkerInfo>>("GET", "/v1/workers", options)).data;
  }

  async #json<T>(method: string, path: string, call?: Call): Promise<T> {
    return (await (await this.#send(method, path, call)).json()) as T;
  }

  async #send(method: string, path: string, { signal, headers, body }: Call = {}): Promise<Response> {
    const init = {
      method,
      signal,
      headers: new Headers({ ...this.#headers, ...headers }),
      body: JSON.stringify(body),
    };
    for (let tries = 0; ; tries++) {
      let response: Response;
      try {
        response = await fetch(this.#baseUrl + path, init);
      } catch (error) {
        await this.#backOff(tries, error, signal);
        continue;
      }
      if (response.ok) return response;
      const refusal = (await response.json().catch(() => null)) as { error?: ErrorBody } | null;
      const error = errorOf(response.status, refusal?.error);
      if (!PASSING_STATUSES.has(response.status)) throw error;
      await this.#backOff(tries, error, signal, Number(response.headers.get("retry-after")) || 0);
    }
  }

  /** Throws `cause` once the retries are spent. */
  async #backOff(tries: number, cause: unknown, signal?: AbortSignal, leastSeconds = 0): Promise<void> {
    if (tries >= this.#maxRetries || signal?.aborted) throw cause;
    const waitMs = Math.min(250 * 2 ** tries, 10_000) * (1 + Math.random() / 2);
    await sleep(Math.max(waitMs, 1000 * Math.min(leastSeconds, 60)), null, { signal });
  }
}
