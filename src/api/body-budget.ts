// Bounds the large JSON bodies that are being read at once. The others wait unread, which holds their senders back.
import { finished } from "node:stream/promises";
import type { Limits } from "../protocol/limits.js";
import { Gate } from "../system/gate.js";
import type { Api } from "./context.js";

const BUDGET_BYTES = 32 * 2 ** 20;
/** A connection buffers this much whether it is read or not. */
const SMALL_BYTES = 64 * 2 ** 10;
/** A sender that stalls may not keep its share. */
const READ_MS = 60_000;

export function addBodyBudget(app: Api, { maxRequestBytes }: Limits): void {
  const gate = new Gate(BUDGET_BYTES);
  app.addHook("preParsing", ({ headers, raw }, reply, _payload, proceed) => {
    const bytes = headers["transfer-encoding"] ? maxRequestBytes : Number(headers["content-length"] ?? 0);
    const isJson = /^application\/json/i.test(headers["content-type"] ?? "");
    // A body over the limit is refused unread.
    if (!isJson || bytes <= SMALL_BYTES || bytes > maxRequestBytes) return proceed();

    const hungUp = new AbortController();
    raw.once("close", () => hungUp.abort());
    const read = async () => {
      const timer = setTimeout(() => raw.destroy(), READ_MS);
      proceed();
      await Promise.race([finished(raw), finished(reply.raw)]).catch(() => {});
      clearTimeout(timer);
    };
    void gate.pass(bytes, read, hungUp.signal);
  });
}
