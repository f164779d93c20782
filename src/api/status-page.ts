// The status page at /, and the reading of the fleet that it polls.
import { readFileSync } from "node:fs";
import type { Api, ApiContext } from "./context.js";
import { readFleet } from "./fleet-routes.js";

const FILES = [
  ["/", "index.html", "text/html"],
  ["/status/style.css", "style.css", "text/css"],
  ["/status/icon.svg", "icon.svg", "image/svg+xml"],
  ["/status/page.js", "page.js", "text/javascript"],
  ["/status/chart.js", "chart.js", "text/javascript"],
  ["/status/format.js", "format.js", "text/javascript"],
] as const;

// The browser itself then refuses outside requests, and any markup made from a string.
const POLICY =
  "default-src 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

export function addStatusPage(app: Api, context: ApiContext): void {
  const schema = { hide: true };
  for (const [route, name, type] of FILES) {
    const content = readFileSync(new URL(`../../assets/status/${name}`, import.meta.url));
    app.get(route, { schema }, (_request, reply) =>
      reply
        .type(`${type}; charset=utf-8`)
        .headers({ "content-security-policy": POLICY, "x-content-type-options": "nosniff" })
        .send(content),
    );
  }
  app.get("/status/fleet", { schema }, () => readFleet(context));
}
