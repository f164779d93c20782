// Keeps web pages away from a server that has no key. A browser lets any page send requests to a local address, and
// a page whose own name is pointed at that address (DNS rebinding) may read the answers too.
import { isIP } from "node:net";
import { PlateauError } from "../protocol/errors.js";
import { quote } from "../protocol/request-check.js";
import type { Api } from "./context.js";
import { PROBES } from "./probes.js";

const parseUrl = (text: string) => (URL.canParse(text) ? new URL(text) : undefined);

/** In lower case and ASCII, as the URL parser leaves it, and without an IPv6 address's brackets or a final dot. */
const nameOf = (url: URL) => url.hostname.replace(/^\[|\]$|\.$/g, "");

/** A value of --allowed-host. */
export function parseHostName(text: string): string {
  const url = parseUrl(`http://${isIP(text) === 6 ? `[${text}]` : text}`);
  if (url && !/[/@*]|:\d+$/.test(isIP(text) ? "" : text)) return nameOf(url);
  throw new Error("Write one host's name, with no scheme, port or wildcard, such as plateau.example.com.");
}

function refusal(header: "Host" | "Origin", value: string, url: URL | undefined): PlateauError {
  const flag = url?.hostname ? `--allowed-host ${nameOf(url)}, or ` : "";
  const message =
    `The ${header} ${quote(value)} is refused, because this server has no API key and the request may come from a web page. ` +
    `To serve it, start Plateau with ${flag}an --api-key.`;
  return new PlateauError(403, `${header.toLowerCase()}_not_allowed`, message, header);
}

function refusalOf(host: string, origin: string | undefined, allowed: string[]): PlateauError | undefined {
  const server = parseUrl(`http://${host}`);
  const name = server ? nameOf(server) : "";
  // Only a name in the DNS can be rebound, so every IP address is safe.
  if (!(name === "localhost" || isIP(name) || allowed.includes(name))) return refusal("Host", host, server);
  if (origin === undefined) return undefined;
  const page = parseUrl(origin);
  if (page && (page.host === server?.host || allowed.includes(nameOf(page)))) return undefined;
  return refusal("Origin", origin, page);
}

export function addHostCheck(app: Api, allowedHosts: string[]): void {
  app.addHook("onRequest", ({ routeOptions, headers }, _reply, done) => {
    // An HTTP/1.0 client may send no Host. A browser always sends one.
    const { host = "localhost", origin } = headers;
    // The probes show nobody's data, and a load balancer calls them under whichever name it likes.
    done(PROBES.includes(routeOptions.url ?? "") ? undefined : refusalOf(host, origin, allowedHosts));
  });
}
