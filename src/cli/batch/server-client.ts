// The few calls that the command makes to a server. Each waits out an outage, since a batch outlives those.
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, PlateauError } from "../../protocol/errors.js";

const RETRY_MS = 1000;
const GIVE_UP_MS = 10 * 60_000;

export interface ServerAddress {
  url: string;
  apiKey?: string;
}

async function failureOf(response: Response): Promise<PlateauError> {
  const body = (await response.json().catch(() => null)) as {
    error?: { code?: string; message?: string };
  } | null;
  const { code = "http_error", message = `HTTP ${response.status} from ${response.url}` } = body?.error ?? {};
  return new PlateauError(response.status, code, `The server says: ${message}`);
}

/** fetch reports every fault of the network as a TypeError with a cause. */
function passes(error: unknown): boolean {
  if (error instanceof PlateauError)
    return error.status === 429 || (error.status >= 500 && error.status <= 504);
  return error instanceof TypeError && error.cause !== undefined;
}

export class ServerClient {
  readonly #base: string;
  #hasAnswered = false;

  constructor(
    private readonly address: ServerAddress,
    private readonly say: (line: string) => void,
  ) {
    if (!/^https?:\/\//.test(address.url) || !URL.canParse(address.url)) {
      throw new Error("--server must be an http:// or https:// URL.");
    }
    this.#base = address.url.replace(/(\/v1)?\/*$/, "/v1");
  }

  /** One try. A body that is not a form is sent as JSON. */
  async send(method: string, path: string, signal: AbortSignal, body?: object): Promise<Response> {
    const headers = new Headers(
      this.address.apiKey ? { authorization: `Bearer ${this.address.apiKey}` } : {},
    );
    const isJson = body !== undefined && !(body instanceof FormData);
    if (isJson) headers.set("content-type", "application/json");
    const payload = isJson ? JSON.stringify(body) : (body as FormData | undefined);
    // A signal of its own, as fetch leaves its listener on the one that it is given. A request that might be
    // redirected keeps a copy of its whole body.
    const options = { signal: AbortSignal.any([signal]), redirect: "error", window: null } as const;
    const response = await fetch(this.#base + path, { method, headers, body: payload, ...options });
    this.#hasAnswered = true;
    if (!response.ok) throw await failureOf(response);
    return response;
  }

  async json<T>(method: string, path: string, signal: AbortSignal, body?: object): Promise<T> {
    return (await (await this.send(method, path, signal, body)).json()) as T;
  }

  /** An address that has never answered is more likely wrong than down, so it gets one try. */
  async patiently<T>(signal: AbortSignal, action: () => Promise<T>): Promise<T> {
    for (let since: number | undefined; ; await sleep(RETRY_MS, null, { signal })) {
      try {
        return await action();
      } catch (error) {
        if (!passes(error)) throw error;
        const { cause } = error as { cause?: NodeJS.ErrnoException };
        const reason = cause
          ? `Cannot reach ${this.#base}: ${cause.message || cause.code}.`
          : messageOf(error);
        if (!this.#hasAnswered || Date.now() - (since ?? Date.now()) > GIVE_UP_MS) throw new Error(reason);
        if (since === undefined) this.say(`${reason} Trying again.`);
        since ??= Date.now();
      }
    }
  }
}
