// Guards against server-side request forgery (SSRF): a webhook may go only to a public address, or to a network
// that --webhook-allow names.
import ipaddr from "ipaddr.js";
import { badRequest } from "../protocol/errors.js";
import { loginFaultOf } from "../protocol/url-login.js";

type Address = ipaddr.IPv4 | ipaddr.IPv6;
export type Network = [base: Address, prefixBits: number];

const MAX_URL_CHARACTERS = 2048;
const GLOBAL_UNICAST_V6 = ipaddr.parseCIDR("2000::/3");
const NAT64 = ipaddr.parseCIDR("64:ff9b::/96");

/** A lone address is a network of one. */
export function parseNetwork(text: string): Network {
  // The library also reads "10/8" and "010.0.0.0/8", but as networks that their writer would not expect.
  const [base = ""] = text.split("/");
  if (ipaddr.IPv4.isValidFourPartDecimal(base) || ipaddr.IPv6.isValid(base)) {
    const cidr = base === text ? `${text}/${text.includes(":") ? 128 : 32}` : text;
    if (ipaddr.isValidCIDR(cidr)) return ipaddr.parseCIDR(cidr);
  }
  throw new Error(`"${text}" is not a network. Write it as 10.0.0.0/8, 127.0.0.1 or ::1/128.`);
}

function isWithin(address: Address, network: Network): boolean {
  return address.kind() === network[0].kind() && address.match(network);
}

/** An IPv4-mapped or NAT64 address is checked as the IPv4 address inside it. */
function unwrap(text: string): Address {
  const address = ipaddr.process(text);
  return isWithin(address, NAT64) ? ipaddr.fromByteArray(address.toByteArray().slice(12)) : address;
}

/** Why a webhook may not go to this IP address, or null when it may. */
export function refusalOf(text: string, allowed: readonly Network[]): string | null {
  const address = unwrap(text);
  if (allowed.some((network) => isWithin(address, network))) return null;
  const range = address.range();
  if (range === "unicast" && (address.kind() === "ipv4" || isWithin(address, GLOBAL_UNICAST_V6))) return null;
  const kind = range === "loopback" || range === "private" ? range : "non-public";
  const network = `${address.toString()}/${address.kind() === "ipv4" ? 32 : 128}`;
  return `${address.toString()} is a ${kind} address. To allow it, start Plateau with --webhook-allow ${network}.`;
}

/** The URL parser has already turned octal, hexadecimal and short spellings into the plain one. */
export function literalAddressOf(url: URL): string | null {
  const host = url.hostname.replace(/^\[|\]$/g, "");
  return ipaddr.isValid(host) ? host : null;
}

export function parseWebhookUrl(text: string): URL {
  const invalid = (reason: string) =>
    badRequest("invalid_webhook_url", `webhook_url ${reason}`, "webhook_url");
  if (text.length > MAX_URL_CHARACTERS) {
    throw invalid(`has ${text.length} characters, and the limit is ${MAX_URL_CHARACTERS}.`);
  }
  const url = URL.canParse(text) ? new URL(text) : null;
  if (url?.protocol !== "https:" && url?.protocol !== "http:") {
    throw invalid("must be an http or https URL, such as https://example.com/hook.");
  }
  const fault = loginFaultOf(url);
  if (fault) throw invalid(fault);
  return url;
}
