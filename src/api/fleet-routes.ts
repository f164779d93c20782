// What is served and who serves it: /v1/models and /v1/workers.
import { Type } from "typebox";
import { readPendingRows } from "../hosted/row-store.js";
import { ModelInfo, WorkerInfo } from "../protocol/fleet.js";
import { secondsOf } from "../protocol/schema.js";
import { MODEL_KINDS } from "../protocol/task.js";
import { readApplicationQueues } from "../queue/application-queues.js";
import { readDepth } from "../queue/depth.js";
import { internalQueue, QUEUE_KINDS } from "../queue/keys.js";
import type { RegisteredModel } from "../queue/models.js";
import type { WorkerEntry } from "../queue/workers.js";
import { type FleetReading, readingOf } from "../telemetry/fleet.js";
import type { Api, ApiContext } from "./context.js";
import { Page, pageOf } from "./paging.js";

/** `name` is the model or adapter that `id` stands for. */
function modelInfoOf(model: RegisteredModel, id: string, name = id): ModelInfo {
  return {
    id,
    object: "model",
    created: secondsOf(model.registeredAt),
    owned_by: "plateau",
    parent: id === model.name ? null : model.name,
    task: model.task,
    max_model_len: model.context,
    default_max_tokens: model.defaultMaxTokens,
    system_fingerprints: model.liveFingerprints.get(name) ?? [],
  };
}

const TypeSafeModels = Type.Array(
  Type.Object({ name: Type.String(), description: Type.String(), release_date: Type.String() }),
  { description: "The same list as TypeSafe's SDK reads it. The date is that of `created`." },
);

function typeSafeModelOf({ id, task, created }: ModelInfo) {
  const release_date = new Date(1000 * created).toISOString().slice(0, "YYYY-MM-DD".length);
  return { name: id, description: MODEL_KINDS[task], release_date };
}

function workerInfoOf({ id, model, host, pid, draining, serves, report }: WorkerEntry): WorkerInfo {
  const { state, device, enginePid, plan, stats, restarts, rssBytes, rssAnonBytes } = report.status;
  const devices = plan.devices.map(({ name, ceiling_bytes }) => {
    const use = stats?.devices.find((each) => each.name === name);
    return { name, ceiling_bytes, buffer_bytes: use?.bufferBytes ?? 0, used_bytes: use?.usedBytes ?? 0 };
  });
  const { [model]: fingerprint = "", ...ofAdapters } = serves.fingerprints;
  return {
    id,
    object: "worker",
    model,
    system_fingerprint: fingerprint,
    adapters: Object.entries(ofAdapters).map(([id, system_fingerprint]) => ({ id, system_fingerprint })),
    max_model_len: plan.context,
    state: draining ? "draining" : state,
    error: report.status.error ?? null,
    device,
    host,
    pid,
    engine_pid: enginePid,
    started_at: secondsOf(report.startedAt),
    jobs_running: stats?.jobsRunning ?? 0,
    jobs_waiting: stats?.jobsWaiting ?? 0,
    restarts,
    loads: report.status.loads,
    tokens: {
      prompt_computed: stats?.promptTokensComputed ?? 0,
      prompt_shared: stats?.promptTokensShared ?? 0,
      generated: stats?.tokensGenerated ?? 0,
    },
    memory: {
      ceiling_bytes: plan.ceiling_bytes,
      rss_bytes: rssBytes,
      rss_anon_bytes: rssAnonBytes,
      devices,
      kv_tokens_used: stats?.kvTokensUsed ?? 0,
      kv_tokens_kept: stats?.kvTokensKept ?? 0,
      scratch_bytes_used: stats?.scratchBytesUsed ?? 0,
      plan,
    },
  };
}

/** It has the queues of every registered model, whether or not a worker serves that now. */
export async function readFleet({ redis, workers, models, webhooks }: ApiContext): Promise<FleetReading> {
  const registered = await models.list();
  const depths = registered.flatMap(({ name: model }) =>
    QUEUE_KINDS.map(async (kind) => ({
      model,
      kind,
      ...(await readDepth(redis, internalQueue(kind, model))),
    })),
  );
  const [census, queues, applicationQueues, pendingRows, webhooksPending] = await Promise.all([
    workers.census(),
    Promise.all(depths),
    readApplicationQueues(redis),
    readPendingRows(redis),
    webhooks.pending(),
  ]);
  return readingOf({
    models: registered,
    workers: census,
    queues,
    applicationQueues,
    pendingRows,
    webhooksPending,
  });
}

export function addFleetRoutes(app: Api, context: ApiContext): void {
  const { models, workers } = context;

  async function infoOf(id: string) {
    // Otherwise `route` may use a list that is a second old, and disagree with /v1/models.
    await models.list();
    const { model, name } = await models.route(id);
    return modelInfoOf(model, id, name);
  }

  const listed = {
    summary: "List models and adapters",
    response: { 200: Type.Object({ ...Page(ModelInfo).properties, models: TypeSafeModels }) },
  };
  app.get("/v1/models", { schema: { ...listed, tags: ["openai"] } }, async () => {
    const infos = (await models.list()).flatMap((model) => {
      return [model.name, ...model.adapters].map((name) => modelInfoOf(model, name));
    });
    const aliases = models.aliases.filter((alias) => !infos.some(({ id }) => id === alias.name));
    // One whose model has not come yet is left out.
    const routed = await Promise.allSettled(aliases.map(({ name }) => infoOf(name)));
    const all = [...infos, ...routed.flatMap((each) => (each.status === "fulfilled" ? [each.value] : []))];
    return { ...pageOf(all, false), models: all.map(typeSafeModelOf) };
  });

  // A wildcard, since a model's name may hold slashes.
  const params = Type.Object({ "*": Type.String({ description: "The model's name." }) });
  const one = { summary: "Read a model", params, response: { 200: ModelInfo } };
  app.get("/v1/models/*", { schema: { ...one, tags: ["openai"] } }, async ({ params: { "*": name } }) => {
    return infoOf(name);
  });

  const tags = ["operations"];
  const live = { summary: "List live workers", tags, response: { 200: Page(WorkerInfo) } };
  app.get("/v1/workers", { schema: live }, async () =>
    pageOf((await workers.list()).map(workerInfoOf), false),
  );
}
