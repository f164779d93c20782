// Bounds the requests that are open at once, since each may hold a small buffer for as long as its client likes.
import { PlateauError } from "../protocol/errors.js";
import { onEnd } from "./callers.js";
import type { Api } from "./context.js";
import { PROBES } from "./probes.js";

const refusal = (cause: string) => new PlateauError(429, "too_many_connections", `${cause} Try again later.`);

export function addConnectionLimit(app: Api, most: number, mostPerOwner: number): void {
  // The second half is for sockets that are idle or being refused, which hold no buffer.
  app.server.maxConnections = 2 * most;
  let open = 0;
  /** The API's keys bound the number of owners here. */
  const byOwner = new Map<string, number>();
  const count = (owner: string, change: number) => {
    open += change;
    byOwner.set(owner, (byOwner.get(owner) ?? 0) + change);
  };
  app.addHook("onRequest", ({ routeOptions, owner }, reply, done) => {
    if (PROBES.includes(routeOptions.url ?? "")) return done();
    if (open >= most)
      return done(refusal(`${most} requests are open, which is the limit (--max-connections).`));
    if (byOwner.get(owner) === mostPerOwner)
      return done(
        refusal(`The owner "${owner}" has ${mostPerOwner} requests open, its share of --max-connections.`),
      );
    count(owner, 1);
    onEnd(reply, () => count(owner, -1));
    done();
  });
}
