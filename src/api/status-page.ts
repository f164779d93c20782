// The status page at /, and the two readings that it polls.
import { readFileSync } from "node:fs";
import type { Api, ApiContext } from "./context.js";
import { readFleet } from "./fleet-routes.js";
import { OverviewQuery, readOverview } from "./overview.js";
import type { ProcessWatch } from "./process-watch.js";

const SCRIPTS = ["page", "answers", "work", "fleet", "chart", "elements", "format"];
const FILES = [
  ["/", "index.html", "text/html"],
  ["/status/style.css", "style.css", "text/css"],
  ["/status/icon.svg", "icon.svg", "image/svg+xml"],
  ...SCRIPTS.map((name) => [`/status/${name}.js`, `${name}.js`, "text/javascript"] as const),
] as const;

// The browser itself then refuses outside requests, and any markup made from a string.
const POLICY =
  "default-src 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

export function addStatusPage(app: Api, context: ApiContext, processes: ProcessWatch): void {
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
  app.get("/status/fleet", { schema }, async () => {
    const fleet = await readFleet(context);
    return { ...fleet, processes: processes.read(fleet.workers) };
  });
  app.get("/status/overview", { schema: { ...schema, querystring: OverviewQuery } }, ({ owner, query }) =>
    readOverview(context, owner, query.open),
  );
}
