// `plateau plan`: the memory plan for these flags. It reads the model's header, and no weights.
import type { Command } from "commander";
import type { Plan } from "../protocol/plan.js";
import { formatBytes } from "../protocol/units.js";
import { openWithoutWeights } from "../runner/loaded-model.js";
import { progressReporter } from "../system/progress.js";
import { addEngineFlags, type EngineFlags, engineOptionsFrom } from "./engine-flags.js";
import { flag } from "./flags.js";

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

function bytesTable(plan: Plan): string[] {
  const places = [{ ...plan, name: "Host" }, ...plan.devices];
  const line = (label: string, cells: string[]) =>
    label.padEnd(16) + cells.map((cell) => cell.padStart(14)).join("");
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

function describe(name: string, plan: Plan): string {
  return [
    `${name}: ${plan.slots} slots, a context of ${count(plan.context)} tokens, a pool of ${count(plan.kv_tokens)}`,
    ...plan.devices.map((device) => `${device.name} is ${device.description}`),
    "",
    ...bytesTable(plan),
    "",
    `With its worker process, a container needs ${formatBytes(plan.container_bytes)}.`,
    "",
    "Jobs that run at once, by prompt plus answer (more if they share a prefix):",
    ...jobsThatFit(plan),
  ].join("\n");
}

export function define(command: Command): void {
  addEngineFlags(command)
    .addOption(flag("--json", "print the plan as JSON"))
    .action(async (flags: EngineFlags & { json?: boolean }) => {
      const opened = await openWithoutWeights(engineOptionsFrom(flags), { onProgress: progressReporter() });
      await opened.close();
      console.log(
        flags.json ? JSON.stringify(opened.plan, null, 2) : describe(opened.model.name, opened.plan),
      );
    });
}
