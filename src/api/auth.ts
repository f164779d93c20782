// API keys, and the owner that each one stands for.
import { hash, timingSafeEqual } from "node:crypto";
import { PlateauError } from "../protocol/errors.js";
import { DEFAULT_OWNER, OWNER } from "../protocol/job.js";
import type { Api } from "./context.js";

export interface ApiKey {
  owner: string;
  digest: Buffer;
}

/** Probes carry no key, and the reference holds nobody's data. */
const OPEN_ROUTES = /^\/(healthz|readyz|docs)(\/|$)/;

/** Stands for the owner of an operator's key. No real owner can have this name. */
export const OPERATOR = "*";

/** An operator has no jobs or files, and can change nothing. */
const OPERATORS_ROUTES = /^\/($|status\/|metrics$|v1\/(usage|failures|workers|models))/;

const digestOf = (secret: string) => hash("sha256", secret, "buffer");

/** Each is `[OWNER=]SECRET`. Equals signs at the very end are base64 padding. No message quotes a secret. */
export function parseApiKeys(texts: readonly string[], operatorSecrets: readonly string[] = []): ApiKey[] {
  const keys: ApiKey[] = [];
  for (const text of texts) {
    const [, owner = DEFAULT_OWNER, secret = ""] = /^(?:([^=]*)=(?=[^=]))?(.*)$/s.exec(text) ?? [];
    if (!OWNER.test(owner)) {
      throw new Error(
        "The owner in --api-key OWNER=SECRET must be 1 to 64 letters, digits or any of _ . @ -",
      );
    }
    // "alice=$UNSET" must not become a key that anyone can guess.
    if (!/^[!-~]+$/.test(secret) || (secret.endsWith("=") && secret.length < 20)) {
      throw new Error("An --api-key has no secret, or one with spaces or characters outside ASCII.");
    }
    const digest = digestOf(secret);
    if (keys.some((key) => key.digest.equals(digest) && key.owner !== owner)) {
      throw new Error("Two owners share an --api-key. Give each a secret of its own.");
    }
    keys.push({ owner, digest });
  }
  return [...keys, ...operatorSecrets.map((secret) => operatorKeyOf(secret, keys))];
}

function operatorKeyOf(secret: string, ownersKeys: ApiKey[]): ApiKey {
  if (ownersKeys.length === 0)
    throw new Error("--operator-key needs an --api-key too, or no job could be sent.");
  if (!/^[!-~]+$/.test(secret))
    throw new Error("An --operator-key is empty, or has spaces or characters outside ASCII.");
  const digest = digestOf(secret);
  if (ownersKeys.some((key) => key.digest.equals(digest)))
    throw new Error("An --operator-key is also an --api-key. Give each a secret of its own.");
  return { owner: OPERATOR, digest };
}

export function ownersOf(keys: readonly ApiKey[]): string[] {
  return [...new Set(keys.map(({ owner }) => owner))].filter((owner) => owner !== OPERATOR);
}

/** A browser repeats a Basic password on any site's behalf, so that scheme may only read. */
function secretIn(header: string, method: string): string | undefined {
  const [, scheme = "", value = ""] = /^(\w+) +(\S+)$/.exec(header) ?? [];
  if (scheme.toLowerCase() === "bearer") return value;
  if (scheme.toLowerCase() !== "basic" || (method !== "GET" && method !== "HEAD")) return undefined;
  const pair = Buffer.from(value, "base64").toString();
  return pair.slice(pair.indexOf(":") + 1);
}

/** Compares with every key, so that the time taken says nothing about any of them. */
function ownerOf(secret: string, keys: readonly ApiKey[]): string | undefined {
  const digest = digestOf(secret);
  return keys.filter((key) => timingSafeEqual(key.digest, digest))[0]?.owner;
}

export function addAuth(app: Api, keys: readonly ApiKey[]): void {
  app.decorateRequest("owner", DEFAULT_OWNER);
  if (keys.length === 0) return;
  app.addHook("onRequest", async (request, reply) => {
    const route = request.routeOptions.url ?? "";
    if (OPEN_ROUTES.test(route)) return;
    const ownHeader = request.routeOptions.config?.operation?.headers?.apiKey;
    const inOwnHeader = ownHeader && request.headers[ownHeader]?.toString();
    const secret = secretIn(request.headers.authorization ?? "", request.method) ?? inOwnHeader;
    const owner = secret === undefined ? undefined : ownerOf(secret, keys);
    if (owner === OPERATOR && route !== "" && !OPERATORS_ROUTES.test(route)) {
      const message =
        "An operator's key only reads the status page, metrics, usage, failures, workers and models. Use an owner's key.";
      throw new PlateauError(403, "operator_key", message);
    }
    if (owner !== undefined) {
      request.owner = owner;
      return;
    }
    reply.header("www-authenticate", route.startsWith("/v1/") ? "Bearer" : 'Basic realm="Plateau"');
    const fault = secret === undefined ? "The request has no API key." : "The API key is not valid.";
    throw new PlateauError(401, "invalid_api_key", `${fault} Send "Authorization: Bearer KEY".`);
  });
}
