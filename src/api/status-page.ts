// The status page at /, and the two readings that it polls.
import { readdirSync, readFileSync } from "node:fs";
import { extname } from "node:path";
import type { Api, ApiContext } from "./context.js";
import { readFleet } from "./fleet-routes.js";
import { OverviewQuery, readOverview } from "./overview.js";
import type { ProcessWatch } from "./process-watch.js";

const FOLDER = new URL("../../assets/status/", import.meta.url);
const TYPES: Record<string, string> = {
  ".html": "text/html",
  ".css": "text/css",
  ".svg": "image/svg+xml",
  ".js": "text/javascript",
  ".mjs": "text/javascript",
};

// The browser itself then refuses outside requests, and any markup made from a string.
const POLICY =
  "default-src 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

function filesByRoute(): [route: string, file: URL][] {
  const routeOf = (name: string) => (name === "index.html" ? "/" : `/status/${name}`);
  return [
    ...readdirSync(FOLDER).map((name): [string, URL] => [routeOf(name), new URL(name, FOLDER)]),
    ["/status/preact.js", new URL(import.meta.resolve("preact"))],
  ];
}

export function addStatusPage(app: Api, context: ApiContext, processes: ProcessWatch): void {
  const schema = { hide: true };
  for (const [route, file] of filesByRoute()) {
    const content = readFileSync(file);
    app.get(route, { schema }, (_request, reply) =>
      reply
        .type(`${TYPES[extname(file.pathname)]}; charset=utf-8`)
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
