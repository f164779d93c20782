// Where Plateau keeps what it can fetch or build again.
import { homedir } from "node:os";
import { join } from "node:path";

export function defaultCacheDir(): string {
  return join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "plateau");
}
