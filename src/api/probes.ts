// /healthz and /readyz, kept apart from the lines in which a busy API's other requests wait.
import { once } from "node:events";
import { createServer } from "node:http";
import type { Redis } from "ioredis";
import type { PlateauError } from "../protocol/errors.js";
import { checkWritable } from "../queue/outage.js";
import type { Api } from "./context.js";

export const PROBES = ["/healthz", "/readyz"];

const MOST_CONNECTIONS = 256;
const tags = ["operations"];

/** `notReady` gives the reason why no job can be taken, if there is one beside Redis. */
export function addProbes(app: Api, redis: Redis, notReady: () => PlateauError | undefined): void {
  // On the shared connection, a probe's write would wait behind megabytes of requests and results.
  const spare = redis.duplicate().on("error", () => {});
  app.addHook("onClose", async () => spare.disconnect());

  app.get("/healthz", { schema: { summary: "Whether the process is alive", tags } }, () => ({
    status: "ok",
  }));

  app.get("/readyz", { schema: { summary: "Whether a job would be stored", tags } }, async () => {
    const reason = notReady();
    if (reason) throw reason;
    await checkWritable(redis.status === "ready" && spare.status === "ready" ? spare : redis);
    return { status: "ok" };
  });
}

/**
 * Node accepts one connection on each port in a turn of its event loop. After a burst of connections, a probe on the main
 * port waits as many turns.
 */
export async function listenForProbes(app: Api, host: string, port: number): Promise<Disposable> {
  const server = createServer((request, response) => {
    if (PROBES.includes(request.url ?? "")) app.routing(request, response);
    else response.writeHead(404).end();
  });
  server.maxConnections = MOST_CONNECTIONS;
  await once(server.listen(port, host), "listening");
  return { [Symbol.dispose]: () => server.close().closeAllConnections() };
}
