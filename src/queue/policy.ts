// What the queue accepts, and for how long it keeps it. The API publishes its flags, so that producers obey them too.
import type { Redis } from "ioredis";
import { DEFAULT_LIMITS, type Limits } from "../protocol/limits.js";
import { repeat } from "../system/repeat.js";
import { key } from "./keys.js";

/** Another name for a model. Without `model`, it stands for the only model of the kind that a request needs. */
export interface Alias {
  name: string;
  model?: string;
}

export interface Policy {
  retentionMs: number;
  maxStoredBytes: number;
  maxWaiting: number;
  /** Without these, one owner may use all of `maxStoredBytes` and `maxWaiting`. */
  maxStoredBytesPerOwner?: number;
  maxWaitingPerOwner?: number;
  limits: Limits;
  aliases: Alias[];
}

export const DEFAULT_POLICY: Readonly<Policy> = {
  retentionMs: 4 * 24 * 3600 * 1000,
  maxStoredBytes: 2 ** 30,
  maxWaiting: 100_000,
  limits: DEFAULT_LIMITS,
  aliases: [],
};

/** What one of these owners may have of a limit, so that any others still find room. */
export function ownersShareOf(limit: number, owners: string[]): number {
  return owners.length > 1 ? Math.max(1, Math.floor(0.9 * limit)) : limit;
}

export function storedBytesPerOwner({
  maxStoredBytes,
  maxStoredBytesPerOwner = maxStoredBytes,
}: Policy): number {
  return Math.min(maxStoredBytes, maxStoredBytesPerOwner);
}

/**
 * How full --max-stored, or an owner's share of it, may be with each kind of work admitted. So stored jobs leave room for
 * batch rows, and both leave room for direct calls.
 */
export const FILL_LIMITS = { jobs: 7 / 8, rows: 15 / 16, calls: 1 };

/** Finished jobs move to the store at once when they take this much of Redis, or an eighth of an owner's share. */
const MOST_RECENT_BYTES = 16 * 2 ** 20;

/** The policy in force is the one that an API last published. */
export const POLICY_LUA = `
local published
local function policy()
  published = published or cjson.decode(redis.call("GET", key("policy")) or "{}")
  return published
end
local function retention_ms() return policy().retentionMs or ${DEFAULT_POLICY.retentionMs} end
local function most_recent_bytes()
  return math.min(${MOST_RECENT_BYTES}, (policy().maxStoredBytes or math.huge) / 8, (policy().maxStoredBytesPerOwner or math.huge) / 8)
end
`;

export async function publishPolicy(redis: Redis, policy: Policy): Promise<void> {
  await redis.set(key("policy"), JSON.stringify(policy));
}

const REPUBLISH_MS = 5000;

/** Until `signal` aborts. A Redis that comes back empty would otherwise erase jobs by the default retention. */
export function keepPolicyPublished(redis: Redis, policy: Policy, signal: AbortSignal): void {
  const restore = () => redis.set(key("policy"), JSON.stringify(policy), "NX").catch(() => {});
  void repeat(REPUBLISH_MS, signal, restore);
}

export async function readPolicy(redis: Redis): Promise<Policy> {
  return { ...DEFAULT_POLICY, ...JSON.parse((await redis.get(key("policy"))) ?? "{}") };
}
