// Bounds the requests that are open at once, since each may hold a small buffer for as long as its client likes.
import { PlateauError } from "../protocol/errors.js";
import { onEnd } from "./callers.js";
import type { Api } from "./context.js";

const PROBES = ["/healthz", "/readyz"];

export function addConnectionLimit(app: Api, most: number): void {
  const message = `${most} requests are open, which is the limit (--max-connections). Try again later.`;
  // The rest are for sockets that are idle or being refused, which hold no buffer.
  app.server.maxConnections = 2 * most;
  let open = 0;
  app.addHook("onRequest", ({ routeOptions }, reply, done) => {
    if (PROBES.includes(routeOptions.url ?? "")) return done();
    if (open >= most) return done(new PlateauError(429, "too_many_connections", message));
    open++;
    onEnd(reply, () => open--);
    done();
  });
}
