// `plateau plan`: the memory plan for these flags. It reads the model's header, and no weights.
import type { Command } from "commander";
import type { Plan } from "../protocol/plan.js";
import { type ServePlan, servePlan } from "../protocol/process-plan.js";
import { formatBytes } from "../protocol/units.js";
import { openWithoutWeights } from "../runner/loaded-model.js";
import { progressReporter } from "../system/progress.js";
import { addEngineFlags, type EngineFlags, engineOptionsFrom, limitsFrom } from "./engine-flags.js";
import { addFlags, flag } from "./flags.js";
import { type SizeFlags, sizeFlags } from "./size-flags.js";

const ROWS = {
  weights_bytes: "Weights",
  adapter_bytes: "Adapters",
  kv_bytes: "KV pool",
  compute_bytes: "Compute",
  logits_bytes: "Logits",
  scratch_bytes: "Scratch",
  reserve_bytes: "Runtime reserve",
  ceiling_bytes: "Ceiling",
} as const;

const count = (value: number) => value.toLocaleString("en-US");
const line = (label: string, cells: string[]) =>
  (label.padEnd(16) + cells.map((cell) => cell.padStart(14)).join("")).trimEnd();

function bytesTable(plan: Plan): string[] {
  const places = [{ ...plan, name: "Host" }, ...plan.devices];
  const names = places.map((place) => place.name);
  const rows = Object.entries(ROWS).map(([key, label]) => {
    const cells = places.map((place) => formatBytes(place[key as keyof typeof ROWS]));
    return line(label, cells);
  });
  return [line("", names), ...rows];
}

/** From the longest job down to the length at which every slot can be used. */
function jobsThatFit({ context, kv_tokens, slots }: Plan): string[] {
  const fillsSlots = Math.min(context, Math.floor(kv_tokens / slots));
  const lengths = [];
  for (let tokens = context; tokens > fillsSlots; tokens = Math.floor(tokens / 2)) lengths.push(tokens);
  if (fillsSlots > 0) lengths.push(fillsSlots);
  return lengths.map((tokens) => {
    const jobs = Math.min(slots, Math.floor(kv_tokens / tokens));
    return `${String(jobs).padStart(5)} of ${count(tokens)} tokens`;
  });
}

const PROCESS_ROWS = {
  runtime_bytes: "Runtime",
  connections_bytes: "Connections",
  bodies_bytes: "Bodies",
  requests_bytes: "Requests",
  events_bytes: "Logprobs",
  replies_bytes: "Replies",
  answers_bytes: "Answers",
  batches_bytes: "Batches",
  side_threads_bytes: "Side threads",
  stored_bytes: "Stored",
  rewrite_bytes: "File rewrite",
  total_bytes: "Total",
} as const;

function processTable({ worker, api, redis }: ServePlan): string[] {
  const plans: Partial<Record<string, number>>[] = [worker, api, redis];
  const rows = Object.entries(PROCESS_ROWS).map(([key, label]) => {
    const cells = plans.map(({ [key]: bytes }) => (bytes === undefined ? "" : formatBytes(bytes)));
    return line(label, cells);
  });
  return [line("", ["Worker", "API", "Redis"]), ...rows];
}

function describe(name: string, plan: Plan & ServePlan): string {
  return [
    `${name}: ${plan.slots} slots, a context of ${count(plan.context)} tokens, a pool of ${count(plan.kv_tokens)}`,
    ...plan.devices.map((device) => `${device.name} is ${device.description}`),
    "",
    ...bytesTable(plan),
    "",
    ...processTable(plan),
    "",
    `With its worker process, a container needs ${formatBytes(plan.container_bytes)}.`,
    `All of "plateau serve", with its private Redis full, needs ${formatBytes(plan.serve_bytes)}.`,
    "",
    "Jobs that run at once, by prompt plus answer (more if they share a prefix):",
    ...jobsThatFit(plan),
  ].join("\n");
}

export function define(command: Command): void {
  addFlags(addEngineFlags(command), "API:", sizeFlags())
    .addOption(flag("--json", "print the plan as JSON"))
    .action(async (flags: EngineFlags & SizeFlags & { json?: boolean }) => {
      const opened = await openWithoutWeights(engineOptionsFrom(flags), { onProgress: progressReporter() });
      await opened.close();
      const sizes = {
        limits: limitsFrom(flags),
        maxConnections: flags.maxConnections,
        maxStoredBytes: flags.maxStored,
      };
      const plan = { ...opened.plan, ...servePlan(opened.plan.ceiling_bytes, sizes) };
      console.log(flags.json ? JSON.stringify(plan, null, 2) : describe(opened.model.name, plan));
    });
}
