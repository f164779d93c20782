// Standard Webhooks signatures, and the secret that is made when the operator gives none.
import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, readFile, rename, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import type { Redis } from "ioredis";
import { Webhook } from "standardwebhooks";

const SECRET = /^whsec_(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$/;
// The shortest that the standard allows.
const MIN_KEY_BYTES = 24;

/** The prefix is required: verifiers disagree about what a secret without it means. */
export function checkSecret(secret: string, source: string): string {
  if (SECRET.test(secret) && Buffer.byteLength(secret.slice("whsec_".length), "base64") >= MIN_KEY_BYTES) {
    return secret;
  }
  throw new Error(
    `${source} must be "whsec_" and at least ${MIN_KEY_BYTES} bytes in base64. ` +
      'Make one with: echo "whsec_$(openssl rand -base64 32)"',
  );
}

/** One signature for each secret, so that receivers can move to a new secret in their own time. */
export function signedHeaders(secrets: readonly string[], id: string, body: string): Record<string, string> {
  const now = new Date();
  return {
    "webhook-id": id,
    "webhook-timestamp": String(Math.floor(now.getTime() / 1000)),
    "webhook-signature": secrets.map((secret) => new Webhook(secret).sign(id, now, body)).join(" "),
  };
}

/**
 * Redis holds the secret so that all API processes agree on it. The file is where the operator reads it, and it
 * restores the secret to an emptied Redis.
 */
export async function loadOrCreateSecret(redis: Redis, key: string, path: string): Promise<string> {
  const onDisk = existsSync(path) ? (await readFile(path, "utf8")).trim() : null;
  const proposed = onDisk ? checkSecret(onDisk, path) : `whsec_${randomBytes(32).toString("base64")}`;
  await redis.set(key, proposed, "NX");
  const secret = checkSecret((await redis.get(key)) ?? proposed, `The Redis key ${key}`);
  if (secret !== onDisk) {
    const draft = `${path}.${process.pid}`;
    await mkdir(dirname(path), { recursive: true });
    await writeFile(draft, `${secret}\n`, { mode: 0o600, flush: true });
    await rename(draft, path);
  }
  return secret;
}
