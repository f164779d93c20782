// A server's URL as a command is given it, and what the command says when that server refuses or cannot be reached.
import { unescape as percentDecode } from "node:querystring";
import { PlateauError, reasonOf } from "../protocol/errors.js";

export function checkServerUrl(url: string): string {
  if (!/^https?:\/\//.test(url) || !URL.canParse(url))
    throw new Error("--server must be an http:// or https:// URL.");
  // Such a character ends the host early, and leaves the rest of the password where messages would show it.
  if (splitCredentials(url).url.includes("@"))
    throw new Error("A password in --server must have / ? and # written as %2F, %3F and %23.");
  return url;
}

/** As curl does, this moves a user and password from the URL to a Basic header. fetch would refuse them, and quote them. */
export function splitCredentials(address: string): { url: string; basic?: string } {
  const url = new URL(address);
  const { username, password } = url;
  if (!username && !password) return { url: url.href };
  Object.assign(url, { username: "", password: "" });
  return {
    url: url.href,
    basic: `Basic ${Buffer.from(percentDecode(`${username}:${password}`)).toString("base64")}`,
  };
}

export function explain(server: { url: string }, error: Error): string {
  if (error instanceof PlateauError) return `The server says: ${error.message}`;
  if (!(error instanceof TypeError)) return error.message;
  return `Cannot reach ${splitCredentials(server.url).url.replace(/\/$/, "")}: ${reasonOf(error)}.`;
}
