// Talks to a Hugging Face hub: lists a repository's files, and asks for one of them.
import { HubApiError, listFiles } from "@huggingface/hub";
import { EnvHttpProxyAgent, fetch, type RequestInit, type Response } from "undici";
import { reasonOf } from "../../protocol/errors.js";
import type { HubName } from "./name.js";

const MAX_FILES = 100_000;

export interface HubAccess {
  url: string;
  token?: string;
}

export interface HubFile {
  path: string;
  sizeBytes: number;
  /** SHA-256 for a large file, and Git's own SHA-1 for a small one. */
  checksum: string;
}

/** A file's path becomes a path in the cache, so it must stay inside it. */
const isPlainPath = (path: string) => path.split(/[/\\]/).every((part) => !["", ".", ".."].includes(part));

export class HubClient {
  /** Follows HTTPS_PROXY and NO_PROXY. */
  readonly #dispatcher = new EnvHttpProxyAgent();
  readonly #url: string;

  constructor(
    readonly name: HubName,
    private readonly access: HubAccess,
  ) {
    this.#url = access.url.replace(/\/+$/, "");
  }

  async files(): Promise<HubFile[]> {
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
      throw new Error(`hf:${repo} could not be listed at ${this.#url}: ${reasonOf(error)}.`);
    }
    return files;
  }

  get(file: HubFile, fromByte: number): Promise<Response> {
    const { repository, revision } = this.name;
    const path = [revision, ...file.path.split("/")].map(encodeURIComponent).join("/");
    return this.#fetch(`${this.#url}/${repository}/resolve/${path}`, {
      "accept-encoding": "identity",
      ...(fromByte > 0 && { range: `bytes=${fromByte}-` }),
    });
  }

  /** The hub answers 401 for a repository that does not exist, too. */
  refusal(status: number): Error {
    const advice = [401, 403, 404].includes(status)
      ? "Check the name. A private or gated model needs HF_TOKEN, from an account that has access."
      : "Try again later.";
    return new Error(`${this.#url} answered ${status} for hf:${this.name.repository}. ${advice}`);
  }

  close(): Promise<void> {
    return this.#dispatcher.destroy();
  }

  /** The token goes to the hub alone. fetch also drops it at a redirect to another origin. */
  #fetch(url: string, headers: Record<string, string>): Promise<Response> {
    const token = url.startsWith(`${this.#url}/`) && this.access.token;
    return fetch(url, {
      headers: { ...headers, ...(token && { authorization: `Bearer ${token}` }) },
      dispatcher: this.#dispatcher,
    });
  }
}
