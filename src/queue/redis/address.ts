// What --redis may be: a server's URL, a socket's path, or the Sentinels that know the primary.
import { isIP } from "node:net";
import { Redis, type RedisOptions } from "ioredis";
import { loginFaultOf } from "../../protocol/url-login.js";

const SENTINEL_URL = /^redis(s?)\+sentinel:\/\/([^/]*@)?([^/@]+)(\/.*)$/;
const SENTINEL_PORT = 26_379;
/** A Sentinel that takes longer than this is passed over for the next. */
const SENTINEL_TIMEOUT_MS = 2000;

const hostOf = (url: URL) => url.hostname.replace(/^\[|\]$/g, "");

function checkLogin(url: URL): URL {
  const fault = loginFaultOf(url);
  if (fault) throw new Error(`--redis ${fault}`);
  return url;
}

/** redis+sentinel://[USER:PASSWORD@]HOST[:PORT],.../NAME[/DATABASE][?sentinelUsername=...&sentinelPassword=...] */
function sentinelOptions([, secure, login = "", hosts = "", rest]: string[]): RedisOptions | undefined {
  const texts = hosts.split(",").map((host) => `redis://${login}${host}${rest}`);
  if (!texts.every((text) => URL.canParse(text))) return undefined;
  const urls = texts.map((text) => checkLogin(new URL(text)));
  const { username, password, pathname, searchParams } = urls[0] as URL;
  const [, name, database = "0"] = /^\/([^/]+)(?:\/(\d+))?$/.exec(pathname) ?? [];
  if (!name) return undefined;
  return {
    sentinels: urls.map((url) => ({ host: hostOf(url), port: Number(url.port || SENTINEL_PORT) })),
    name: decodeURIComponent(name),
    db: Number(database),
    username: decodeURIComponent(username),
    password: decodeURIComponent(password),
    sentinelUsername: searchParams.get("sentinelUsername") ?? undefined,
    sentinelPassword: searchParams.get("sentinelPassword") ?? undefined,
    sentinelCommandTimeout: SENTINEL_TIMEOUT_MS,
    // A replaced primary may still take writes, which are then lost. So leave it as soon as a Sentinel says so.
    failoverDetector: true,
    ...(secure && { tls: {}, sentinelTLS: {}, enableTLSForSentinelMode: true }),
  };
}

/** Hosted Redis often shares an address, and Node names the server that it wants only when told to. */
function tlsOptions(url: string): RedisOptions {
  if (!url.startsWith("rediss://")) return {};
  const host = hostOf(new URL(url));
  return { tls: isIP(host) ? {} : { servername: host } };
}

export function parseRedisUrl(url: string): RedisOptions {
  if (/^rediss?:\/\//.test(url) ? URL.canParse(url) : url.startsWith("/")) {
    if (!url.startsWith("/")) checkLogin(new URL(url));
    // ioredis exports no parser, but a lazy client is one, and opens nothing.
    return { ...new Redis(url, { ...tlsOptions(url), lazyConnect: true }).options, lazyConnect: false };
  }
  const options = sentinelOptions(SENTINEL_URL.exec(url) ?? []);
  if (options) return options;
  throw new Error(
    "--redis must be a redis:// or rediss:// URL, the absolute path of a unix socket, or " +
      "redis+sentinel://HOST:PORT,HOST:PORT/NAME.",
  );
}

/** The address without its password. */
export function addressOf({ options: { sentinels, name, path, host, port } }: Redis): string {
  if (sentinels) return `${sentinels.map((each) => `${each.host}:${each.port}`).join()}/${name}`;
  return path ?? `${host}:${port}`;
}
