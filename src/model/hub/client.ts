// Talks to a Hugging Face hub: lists a repository's files, and asks for one of them.
import { setTimeout as sleep } from "node:timers/promises";
import { HubApiError, listFiles } from "@huggingface/hub";
import pRetry from "p-retry";
import { EnvHttpProxyAgent, fetch, type RequestInit, type Response } from "undici";
import { reasonOf } from "../../protocol/errors.js";
import { loginFaultOf } from "../../protocol/url-login.js";
import type { OnProgress } from "../../system/progress.js";
import type { HubAccess } from "./environment.js";
import type { HubName } from "./name.js";

const MAX_FILES = 100_000;
/** Five attempts in a row that bring nothing end a listing or a download. */
export const BACKOFF = { retries: 4, minTimeout: 250 };
/** The hub counts requests in windows of five minutes. */
const MOST_WAIT_SECONDS = 900;

export interface HubFile {
  path: string;
  sizeBytes: number;
  /** SHA-256 for a large file, and Git's own SHA-1 for a small one. */
  checksum: string;
  /** Where it already is, if it was listed from Hugging Face's cache. */
  localPath?: string;
}

/** The hub did not answer, as against one that refused. */
export class HubAway extends Error {}

export const mayPass = (status: number) => status >= 500 || status === 429 || status === 408;

/** How long a busy hub asks us to wait: in Retry-After as seconds or a date, or as `t` in RateLimit. */
function secondsToWait({ status, headers }: Response): number | undefined {
  const asked = headers.get("retry-after") ?? /\bt=(\d+)/.exec(headers.get("ratelimit") ?? "")?.[1];
  if (!asked || (status !== 429 && status !== 503)) return undefined;
  const seconds = /^\d+$/.test(asked) ? Number(asked) : (Date.parse(asked) - Date.now()) / 1000;
  return Number.isNaN(seconds) ? undefined : Math.max(1, Math.ceil(seconds));
}

/** The hub wants a longer wait than we give it. */
export class RateLimited extends Error {}

/** A file's path becomes a path in the cache, so it must stay inside it. */
const isPlainPath = (path: string) => path.split(/[/\\]/).every((part) => !["", ".", ".."].includes(part));

/** Follows HTTPS_PROXY and NO_PROXY. For a login that it cannot decode, undici says only "URI malformed". */
function proxyAgent(): EnvHttpProxyAgent {
  try {
    return new EnvHttpProxyAgent();
  } catch (error) {
    for (const name of ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY"]) {
      const url = process.env[name] ?? "";
      const fault = URL.canParse(url) && loginFaultOf(new URL(url));
      if (fault) throw new Error(`${name} ${fault}`);
    }
    throw error;
  }
}

export class HubClient {
  readonly #dispatcher = proxyAgent();
  readonly #url: string;

  constructor(
    readonly name: HubName,
    readonly access: HubAccess,
    private readonly onProgress?: OnProgress,
  ) {
    this.#url = access.url.replace(/\/+$/, "");
  }

  files({ retries = BACKOFF.retries } = {}): Promise<HubFile[]> {
    return pRetry(() => this.#list(), {
      ...BACKOFF,
      retries,
      shouldRetry: ({ error }) => error instanceof HubAway,
    });
  }

  async #list(): Promise<HubFile[]> {
    const { repository: repo, revision } = this.name;
    const request = (url: string, init: RequestInit) =>
      this.#fetch(url, init.headers as Record<string, string>);
    const listing = listFiles({
      repo: { type: "model", name: repo },
      revision,
      recursive: true,
      hubUrl: this.#url,
      fetch: request as unknown as typeof globalThis.fetch,
    });
    const files: HubFile[] = [];
    try {
      for await (const { type, path, size, oid, lfs } of listing) {
        if (type !== "file" || !isPlainPath(path)) continue;
        files.push({ path, sizeBytes: lfs?.size ?? size, checksum: lfs?.oid ?? oid ?? "" });
        if (files.length > MAX_FILES) throw new Error(`it lists over ${MAX_FILES} files`);
      }
    } catch (error) {
      if (error instanceof HubApiError) throw this.refusal(error.statusCode);
      if (error instanceof RateLimited) throw error;
      throw new (files.length > MAX_FILES ? Error : HubAway)(
        `hf:${repo} could not be listed at ${this.#url}: ${reasonOf(error)}.`,
      );
    }
    return files;
  }

  /** Asks for the bytes from `start` up to `end`. A server may ignore that, and send the whole file. */
  get(file: HubFile, start: number, end: number): Promise<Response> {
    const { repository, revision } = this.name;
    const path = [revision, ...file.path.split("/")].map(encodeURIComponent).join("/");
    return this.#fetch(`${this.#url}/${repository}/resolve/${path}`, {
      "accept-encoding": "identity",
      range: `bytes=${start}-${end - 1}`,
    });
  }

  /** The hub answers 401 for a repository that does not exist, too. */
  refusal(status: number): Error {
    const advice = [401, 403, 404].includes(status)
      ? "Check the name. A private or gated model needs `hf auth login` or HF_TOKEN, for an account that has access."
      : "Try again later.";
    return new (mayPass(status) ? HubAway : Error)(
      `${this.#url} answered ${status} for hf:${this.name.repository}. ${advice}`,
    );
  }

  close(): Promise<void> {
    return this.#dispatcher.destroy();
  }

  /** The token goes to the hub alone. fetch also drops it at a redirect to another origin. */
  async #fetch(url: string, headers: Record<string, string>): Promise<Response> {
    const token = url.startsWith(`${this.#url}/`) && this.access.token;
    for (let waited = 0; ; ) {
      const response = await fetch(url, {
        headers: { ...headers, ...(token && { authorization: `Bearer ${token}` }) },
        dispatcher: this.#dispatcher,
      });
      const seconds = secondsToWait(response);
      if (seconds === undefined) return response;
      await response.body?.cancel();
      waited += seconds;
      const asks = `${this.#url} limits our requests, and asks for a wait of ${seconds} s`;
      if (waited > MOST_WAIT_SECONDS)
        throw new RateLimited(`${asks}. Try again then, or log in for a higher limit.`);
      this.onProgress?.({ task: asks });
      await sleep(1000 * seconds);
    }
  }
}
