// Makes one POST to a receiver that may refuse, hang, or answer slowly or endlessly. It follows no redirect.
import type { LookupAddress } from "node:dns";
import { lookup } from "node:dns/promises";
import http from "node:http";
import https from "node:https";
import type { LookupFunction } from "node:net";
import { messageOf } from "../protocol/errors.js";
import { literalAddressOf, type Network, refusalOf } from "./destination.js";

export interface PostResult {
  statusCode: number | null;
  /** A short code; null when the receiver took the event. */
  failure: string | null;
  /** The failure in words. It holds nothing of the response's body. */
  message: string | null;
  retryAfter?: string;
}

export class DestinationRefused extends Error {}

// The body is read only so that the connection can be used again.
const MAX_READ_BYTES = 64 * 1024;
// Shorter than the five seconds after which most servers close an idle connection.
const IDLE_SOCKET_MS = 2000;
const MAX_LOOKUPS = 1024;

function resultOf({ statusCode = 0, headers }: http.IncomingMessage): PostResult {
  if (statusCode >= 200 && statusCode < 300) return { statusCode, failure: null, message: null };
  const note = statusCode >= 300 && statusCode < 400 ? " Redirects are not followed." : "";
  const message = `The receiver answered ${statusCode}.${note}`;
  return { statusCode, failure: "bad_status", message, retryAfter: headers["retry-after"] };
}

export class WebhookHttpClient {
  private readonly agents;
  private readonly lookups = new Map<string, Promise<LookupAddress[]>>();

  constructor(
    private readonly allowed: readonly Network[],
    private readonly timeoutMs: number,
  ) {
    // The socket connects to the address that this lookup has checked, which defeats DNS rebinding.
    const checkedLookup: LookupFunction = (hostname, options, done) => {
      this.resolve(hostname).then(
        (found) => (options.all ? done(null, found) : done(null, found[0]?.address ?? "", found[0]?.family)),
        (error) => done(error, ""),
      );
    };
    const options = { keepAlive: true, timeout: IDLE_SOCKET_MS, lookup: checkedLookup };
    this.agents = { plain: new http.Agent(options), secure: new https.Agent(options) };
  }

  /** A host's addresses that may be used. It throws DestinationRefused when that leaves none. */
  async resolve(hostname: string): Promise<LookupAddress[]> {
    const found = await this.lookUp(hostname);
    const refusals = found.map(({ address }) => refusalOf(address, this.allowed));
    if (refusals.includes(null)) return found.filter((_, index) => refusals[index] === null);
    throw new DestinationRefused(refusals[0] ?? `${hostname} has no address.`);
  }

  /** Never rejects, and settles within the deadline. */
  async post(url: URL, headers: Record<string, string>, body: string): Promise<PostResult> {
    const deadline = new AbortController();
    const timer = setTimeout(() => deadline.abort(), this.timeoutMs);
    try {
      // A socket makes no lookup for a literal address.
      const literal = literalAddressOf(url);
      if (literal) await this.resolve(literal);
      return await this.exchange(url, headers, body, deadline.signal);
    } catch (error) {
      const failed = (failure: string, message: string) => ({ statusCode: null, failure, message });
      if (error instanceof DestinationRefused) return failed("destination_refused", error.message);
      if (deadline.signal.aborted) return failed("timeout", `No answer came within ${this.timeoutMs} ms.`);
      const cause = (error as NodeJS.ErrnoException).code ?? messageOf(error);
      return failed("connection_failed", `The connection failed: ${cause}.`);
    } finally {
      clearTimeout(timer);
    }
  }

  /** Cuts off whatever is in flight. */
  close(): void {
    this.agents.plain.destroy();
    this.agents.secure.destroy();
  }

  /** A lookup holds a thread of libuv's pool and cannot be cancelled, so concurrent lookups of a name share one. */
  private lookUp(hostname: string): Promise<LookupAddress[]> {
    const shared = this.lookups.get(hostname);
    if (shared) return shared;
    if (this.lookups.size >= MAX_LOOKUPS) throw new Error("too many names are being looked up");
    const started = lookup(hostname, { all: true }).finally(() => this.lookups.delete(hostname));
    this.lookups.set(hostname, started);
    return started;
  }

  private exchange(url: URL, headers: Record<string, string>, body: string, signal: AbortSignal) {
    const isSecure = url.protocol === "https:";
    const client = isSecure ? https : http;
    const agent = isSecure ? this.agents.secure : this.agents.plain;
    return new Promise<PostResult>((resolve, reject) => {
      // The status line decides. Whatever then happens to the body changes nothing.
      let answer: PostResult | undefined;
      let failure: unknown;
      const request = client.request(url, { method: "POST", headers, agent, signal }, (response) => {
        answer = resultOf(response);
        let readBytes = 0;
        response.on("data", (chunk: Buffer) => {
          readBytes += chunk.length;
          if (readBytes > MAX_READ_BYTES) request.destroy();
        });
      });
      request.on("error", (error) => {
        failure = error;
      });
      request.on("close", () => (answer ? resolve(answer) : reject(failure ?? new Error("closed early"))));
      request.end(body);
    });
  }
}
