// A server's URL as a command is given it, and what the command says when that server refuses or cannot be reached.
import { PlateauError, reasonOf } from "../protocol/errors.js";

export function checkServerUrl(url: string): string {
  if (/^https?:\/\//.test(url) && URL.canParse(url)) return url;
  throw new Error("--server must be an http:// or https:// URL.");
}

export function explain(server: { url: string }, error: Error): string {
  if (error instanceof PlateauError) return `The server says: ${error.message}`;
  return error instanceof TypeError ? `Cannot reach ${server.url}: ${reasonOf(error)}.` : error.message;
}
