// `plateau plan`: the memory plan for these flags. It reads each model's header, and no weights.
import type { Command } from "commander";
import { openChildLink } from "../addon/link-child.js";
import { prepareEngine } from "../engine/setup.js";
import { sumOn } from "../plan/allowances.js";
import { workerBytes } from "../plan/budget.js";
import type { EngineOptions } from "../plan/options.js";
import { type Plan, plannedBytes } from "../protocol/plan.js";
import { type ServePlan, type ServiceSizes, servePlan } from "../protocol/process-plan.js";
import { formatBytes } from "../protocol/units.js";
import { LoadedModel } from "../runner/loaded-model.js";
import { prepareModels } from "../runner/supervisor/model-set.js";
import { progressReporter } from "../system/progress.js";
import {
  addEngineFlags,
  limitsFrom,
  type ModelsFlags,
  modelOptionsFrom,
  modelsFlag,
} from "./engine-flags.js";
import { addFlags, flag } from "./flags.js";
import { type SizeFlags, sizeFlags } from "./size-flags.js";

const ROWS = {
  weights_bytes: "Weights",
  adapter_bytes: "Adapters",
  kv_bytes: "KV pool",
  state_bytes: "States",
  compute_bytes: "Compute",
  logits_bytes: "Logits",
  scratch_bytes: "Scratch",
  reserve_bytes: "Runtime reserve",
  ceiling_bytes: "Ceiling",
} as const;

const count = (value: number) => value.toLocaleString("en-US");
const line = (label: string, cells: string[]) =>
  (label.padEnd(16) + cells.map((cell) => cell.padStart(14)).join("")).trimEnd();

const hasPool = (plan: Plan) => plannedBytes(plan, "kv_bytes") > 0;

function bytesTable(plan: Plan): string[] {
  const places = [{ ...plan, name: "Host" }, ...plan.devices];
  const names = places.map((place) => place.name);
  const parts = Object.keys(ROWS) as (keyof typeof ROWS)[];
  const rows = parts
    .filter((part) => part !== "state_bytes" || plannedBytes(plan, part) > 0)
    .map((part) =>
      line(
        ROWS[part],
        places.map((place) => formatBytes(place[part] ?? 0)),
      ),
    );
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
  pictures_bytes: "Pictures",
  pdfs_bytes: "PDFs",
  requests_bytes: "Requests",
  events_bytes: "Logprobs",
  replies_bytes: "Replies",
  conversations_bytes: "Conversations",
  answers_bytes: "Answers",
  batches_bytes: "Batches",
  side_threads_bytes: "Side threads",
  stored_bytes: "Stored",
  records_bytes: "Records",
  rewrite_bytes: "File rewrite",
  total_bytes: "Total",
} as const;

function processTable({ worker, api, redis }: ServePlan): string[] {
  const plans: Partial<Record<string, number>>[] = [worker, api, redis];
  const rows = Object.entries(PROCESS_ROWS)
    .filter(([key]) => plans.some((plan) => key in plan))
    .map(([key, label]) => {
      const cells = plans.map(({ [key]: bytes }) => (bytes === undefined ? "" : formatBytes(bytes)));
      return line(label, cells);
    });
  return [line("", ["Worker", "API", "Redis"]), ...rows];
}

type ModelPlan = Plan & { name: string; task: string; resident: boolean; max_image_tokens?: number };

function modelLines(plan: ModelPlan): string[] {
  const pool = hasPool(plan) ? `a pool of ${count(plan.kv_tokens)}` : `steps of ${count(plan.step_tokens)}`;
  return [
    `${plan.name}: ${plan.slots} slots, a context of ${count(plan.context)} tokens, ${pool}`,
    ...(plan.max_image_tokens ? [`An image takes up to ${count(plan.max_image_tokens)} tokens`] : []),
    ...plan.devices.map((device) => `${device.name} is ${device.description}`),
    "",
    ...bytesTable(plan),
    "",
  ];
}

function serviceLines(plan: ServePlan & { container_bytes: number }): string[] {
  return [
    ...processTable(plan),
    "",
    `With its worker process, a container needs ${formatBytes(plan.container_bytes)}.`,
    `All of "plateau serve", with its private Redis full, needs ${formatBytes(plan.serve_bytes)}.`,
  ];
}

async function planModels(
  all: EngineOptions[],
): Promise<{ plans: ModelPlan[]; ceilings: number[]; sees: boolean }> {
  const open = { onProgress: progressReporter() };
  const {
    setups,
    resident = [],
    budget = [],
  } = all.length > 1
    ? await prepareModels(all, open)
    : { setups: [await prepareEngine(all[0] as EngineOptions, open)] };
  const plans: ModelPlan[] = [];
  for (const [index, setup] of setups.entries()) {
    const { plan, model, session } = await LoadedModel.open(await openChildLink(), setup, "plan", {});
    await session.close();
    plans.push({
      name: model.name,
      task: model.task,
      resident: resident[index] ?? true,
      max_image_tokens: session.facts.vision?.maxTokens,
      ...plan,
    });
  }
  const each = plans.map((plan) => [plan, ...plan.devices].map((place) => place.ceiling_bytes));
  return {
    plans,
    ceilings: budget.map((bytes, device) => Math.min(bytes, sumOn(device, each))),
    sees: setups.some(({ session }) => session.workerSees),
  };
}

function showOne({ name, task, resident, ...own }: ModelPlan, sizes: ServiceSizes, sees: boolean) {
  const plan = { ...own, ...servePlan(own.ceiling_bytes, sizes, sees) };
  const jobs = hasPool(plan)
    ? [
        "",
        "Jobs that run at once, by prompt plus answer (more if they share a prefix):",
        ...jobsThatFit(plan),
      ]
    : [];
  return {
    json: plan,
    lines: [...modelLines({ name, task, resident, ...own }), ...serviceLines(plan), ...jobs],
  };
}

function showSeveral(
  models: ModelPlan[],
  [ceiling_bytes = 0, ...gpus]: number[],
  sizes: ServiceSizes,
  sees: boolean,
) {
  const devices = gpus.map((bytes, at) => ({ name: models[0]?.devices[at]?.name, ceiling_bytes: bytes }));
  const plan = {
    ceiling_bytes,
    devices,
    container_bytes: ceiling_bytes + workerBytes(sees),
    models,
    ...servePlan(ceiling_bytes, sizes, sees),
  };
  const places = [
    `${formatBytes(ceiling_bytes)} on the host`,
    ...devices.map((gpu) => `${formatBytes(gpu.ceiling_bytes)} on ${gpu.name}`),
  ];
  const turns = models.filter(({ resident }) => !resident).map(({ name }) => name);
  const who =
    turns.length === 0
      ? "All of them stay loaded."
      : `They do not all fit, so these take turns: ${turns.join(", ")}.`;
  return {
    json: plan,
    lines: [
      ...models.flatMap(modelLines),
      `Together the engines hold at most ${places.join(" and ")}. ${who}`,
      "",
      ...serviceLines(plan),
    ],
  };
}

export function define(command: Command): void {
  addFlags(addEngineFlags(command, modelsFlag()), "API:", sizeFlags())
    .addOption(flag("--json", "print the plan as JSON"))
    .action(async (flags: ModelsFlags & SizeFlags & { json?: boolean }) => {
      const { plans, ceilings, sees } = await planModels(modelOptionsFrom(flags));
      const sizes = {
        limits: limitsFrom(flags),
        maxConnections: flags.maxConnections,
        maxStoredBytes: flags.maxStored,
      };
      const { json, lines } =
        plans.length > 1
          ? showSeveral(plans, ceilings, sizes, sees)
          : showOne(plans[0] as ModelPlan, sizes, sees);
      console.log(flags.json ? JSON.stringify(json, null, 2) : lines.join("\n"));
    });
}
