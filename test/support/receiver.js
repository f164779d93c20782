// An HTTP server on loopback that stands in for an application's webhook endpoint, or for a collector.
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { until } from "./processes.js";

export const WEBHOOK_SECRET = `whsec_${Buffer.from("a secret that only tests will use").toString("base64")}`;

/** The flags that let a service deliver to a receiver. */
export const WEBHOOK_FLAGS = ["--webhook-secret", WEBHOOK_SECRET, "--webhook-allow", "127.0.0.1"];

/**
 * `answer(call, response)` returns a status, or nothing if it deals with the response itself. It may be
 * replaced at any time. With `keep: false`, calls are answered and forgotten.
 */
export async function startReceiver(answer = () => 200, { keep = true } = {}) {
  const server = createServer(async (request, response) => {
    const bytes = await buffer(request).catch(() => null);
    if (!bytes) return;
    const call = { at: Date.now(), path: request.url, headers: request.headers, bytes, body: String(bytes) };
    if (keep) receiver.calls.push(call);
    const status = await receiver.answer(call, response);
    if (status) response.writeHead(status).end();
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  const callsFor = (id) => receiver.calls.filter((call) => call.headers["webhook-id"] === `evt_${id}`);
  const receiver = {
    url: `http://127.0.0.1:${server.address().port}`,
    calls: [],
    answer,
    callsFor,
    /** The calls for a job or batch, once there are `count` of them. */
    heard: (id, count = 1) =>
      until(() => callsFor(id).length >= count && callsFor(id), `${count} webhook calls for ${id}`),
    async close() {
      server.closeAllConnections();
      await new Promise((resolve) => server.close(resolve));
    },
  };
  return receiver;
}
