// The flags of the commands that send webhooks.
import type { Command } from "commander";
import { type Network, parseNetwork } from "../webhook/destination.js";
import { checkSecret } from "../webhook/signing.js";
import type { WebhookOptions } from "../webhook/webhooks.js";
import { addFlags, flag, milliseconds, repeatedFlag } from "./flags.js";

// About three days in all, which the default retention outlasts even with jitter.
const DEFAULT_RETRIES = "5s,30s,5m,30m,2h,5h,10h,14h,20h,24h";
const MAX_TIMEOUT_MS = 600_000;

export interface WebhookFlags {
  webhookSecret?: string[];
  webhookAllow?: Network[];
  webhookRetries: number[];
  webhookTimeout: number;
}

function schedule(text: string): number[] {
  return text === "none" ? [] : text.split(",").map(milliseconds);
}

function timeout(text: string): number {
  const timeoutMs = milliseconds(text);
  if (timeoutMs < 1 || timeoutMs > MAX_TIMEOUT_MS) throw new Error("It must be from 1ms to 10m.");
  return timeoutMs;
}

export function addWebhookFlags(command: Command): Command {
  return addFlags(command, "Webhooks:", [
    // Checked after parsing, as a parser's error would print the secret.
    repeatedFlag(
      "--webhook-secret <secret>",
      "signs webhooks; repeat it to rotate (default: one is made)",
      String,
    ),
    repeatedFlag("--webhook-allow <cidr>", "a private network that webhooks may reach", parseNetwork),
    flag("--webhook-retries <times>", 'the wait before each retry, or "none"', schedule).default(
      schedule(DEFAULT_RETRIES),
      DEFAULT_RETRIES,
    ),
    flag("--webhook-timeout <time>", "the deadline of one attempt", timeout).default(15_000, "15s"),
  ]);
}

export function webhookOptionsFrom(flags: WebhookFlags): WebhookOptions {
  return {
    secrets: (flags.webhookSecret ?? []).map((secret) => checkSecret(secret, "--webhook-secret")),
    allowed: flags.webhookAllow ?? [],
    scheduleMs: flags.webhookRetries,
    timeoutMs: flags.webhookTimeout,
  };
}
