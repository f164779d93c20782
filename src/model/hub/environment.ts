// Where the hub is and who we are to it, from the variables and files that Hugging Face's own tools use.
import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";

export interface HubAccess {
  url: string;
  token?: string;
  /** The cache that transformers, vLLM and `hf download` fill. Plateau only reads it. */
  sharedCache?: string;
  /** Make no request. */
  offline?: boolean;
}

const isOn = (value = "") => /^(1|on|yes|true)$/i.test(value);
const expanded = (path: string) => path.replace(/^~(?=\/|$)/, homedir());

export function hubAccess(env = process.env): HubAccess {
  const home = env.HF_HOME || join(env.XDG_CACHE_HOME || "~/.cache", "huggingface");
  // `hf auth login` writes it.
  const tokenPath = expanded(env.HF_TOKEN_PATH || join(home, "token"));
  const savedToken = () =>
    existsSync(tokenPath) && !isOn(env.HF_HUB_DISABLE_IMPLICIT_TOKEN)
      ? readFileSync(tokenPath, "utf8")
      : undefined;
  return {
    url: env.HF_ENDPOINT || "https://huggingface.co",
    // Read only for a request, so that a local model starts even where the file cannot be read.
    get token() {
      return (env.HF_TOKEN || env.HUGGING_FACE_HUB_TOKEN || savedToken())?.trim();
    },
    sharedCache: expanded(env.HF_HUB_CACHE || env.HUGGINGFACE_HUB_CACHE || join(home, "hub")),
    offline: isOn(env.HF_HUB_OFFLINE || env.TRANSFORMERS_OFFLINE),
  };
}
