// HTTP to a Plateau server, for `Client` and for `plateau batch --server`: the address, the key, errors and retries.

import { setTimeout as sleep } from "node:timers/promises";
import pRetry, { type Options } from "p-retry";
import { type ErrorBody, PlateauError } from "../protocol/errors.js";
import { stringifyJson } from "../protocol/json.js";
import { splitCredentials } from "./server-url.js";

export interface ConnectionOptions {
  /** With or without /v1 at its end, since OpenAI's SDKs take it with. */
  baseUrl: string;
  apiKey?: string;
  headers?: Record<string, string>;
  redirect?: "follow" | "error";
}

export interface Call {
  signal?: AbortSignal;
  /** Sent as JSON, unless it is a form. */
  body?: object;
  headers?: Record<string, string>;
}

/** One page of a list route. */
export interface Page<Item> {
  data: Item[];
  last_id: string | null;
  has_more: boolean;
}

export interface RetryPolicy extends Omit<Options, "shouldRetry"> {
  /** The HTTP statuses that are worth another try. A broken connection always is. */
  statuses: number[];
  /** Called before each wait. It may throw, to give up. */
  onRetry?(error: Error): void;
}

const MAX_RETRY_AFTER_SECONDS = 60;

/** Each error's Retry-After header. Kept apart, as users see a PlateauError's fields. */
const retryAfterSeconds = new WeakMap<Error, number>();

/** An error from a proxy has no body of ours. */
export function errorOf(status: number, error: ErrorBody | undefined): PlateauError {
  const message = error?.message ?? `The server answered ${status}.`;
  return new PlateauError(status, error?.code ?? "http_error", message, error?.param);
}

export function withRetries<T>(action: () => Promise<T>, { statuses, onRetry, ...options }: RetryPolicy) {
  return pRetry(action, {
    ...options,
    async shouldRetry({ error }) {
      // fetch reports a network failure as a TypeError. p-retry has already thrown any other TypeError.
      const isTransient =
        error instanceof PlateauError ? statuses.includes(error.status) : error instanceof TypeError;
      if (!isTransient) return false;
      onRetry?.(error);
      const seconds = Math.min(retryAfterSeconds.get(error) ?? 0, MAX_RETRY_AFTER_SECONDS);
      await sleep(1000 * seconds, null, { signal: options.signal });
      return true;
    },
  });
}

/** Every item of a list route. `readPage` is given the query string of each page. */
export async function* paginate<Item>(
  readPage: (query: string) => Promise<Page<Item>>,
): AsyncGenerator<Item> {
  for (let after = ""; ; ) {
    const page = await readPage(`?limit=100${after}`);
    yield* page.data;
    if (!page.has_more) return;
    after = `&after=${page.last_id}`;
  }
}

export class Connection {
  /** Ends in /v1, and has no password. */
  readonly url: string;
  /** Whether any response has come, of whatever status. */
  hasAnswered = false;
  readonly #headers: Record<string, string>;
  readonly #redirect: "follow" | "error";

  constructor({ baseUrl, apiKey, headers, redirect = "follow" }: ConnectionOptions) {
    const { url, basic } = splitCredentials(baseUrl);
    const authorization = apiKey ? `Bearer ${apiKey}` : basic;
    this.url = url.replace(/(\/v1)?\/*$/, "/v1");
    this.#headers = { ...headers, ...(authorization && { authorization }) };
    this.#redirect = redirect;
  }

  /** One try. Throws a PlateauError for a status other than 2xx. */
  async send(method: string, path: string, { signal, headers, body }: Call = {}): Promise<Response> {
    const isJson = body !== undefined && !(body instanceof FormData);
    const response = await fetch(this.url + path, {
      method,
      headers: { ...this.#headers, ...(isJson && { "content-type": "application/json" }), ...headers },
      body: isJson ? stringifyJson(body) : (body as FormData | undefined),
      // fetch never removes its listener from a signal, so each call gets a signal of its own.
      signal: signal && AbortSignal.any([signal]),
      // Unless redirects are refused and there is no window, fetch keeps a copy of the whole body in memory.
      redirect: this.#redirect,
      window: null,
    });
    this.hasAnswered = true;
    if (response.ok) return response;
    const refusal = (await response.json().catch(() => null)) as { error?: ErrorBody } | null;
    const error = errorOf(response.status, refusal?.error);
    retryAfterSeconds.set(error, Number(response.headers.get("retry-after")) || 0);
    throw error;
  }

  async json<T>(method: string, path: string, call?: Call): Promise<T> {
    return (await (await this.send(method, path, call)).json()) as T;
  }
}
