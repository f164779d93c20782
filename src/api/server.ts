// The API process: the HTTP routes, the webhook sender, the batch coordinator, the mover and the sweeper. It loads no addon.
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import { BatchActions } from "../hosted/actions.js";
import { readBatchSubject } from "../hosted/announce.js";
import { keepErasingAttachments } from "../hosted/attachments.js";
import { type BatchFlags, defaultStoreIn } from "../hosted/context.js";
import { Coordinator } from "../hosted/coordinator.js";
import { keepSweeping, openCatalog } from "../hosted/upkeep.js";
import { findOperation } from "../operations/registry.js";
import { errorCode, PlateauError } from "../protocol/errors.js";
import { apiPlan } from "../protocol/process-plan.js";
import { openBroker } from "../queue/broker.js";
import { Budget } from "../queue/budget.js";
import { Control } from "../queue/control.js";
import { Jobs } from "../queue/job/jobs.js";
import { subjectOf } from "../queue/job/record.js";
import { Sweeper } from "../queue/job/sweeper.js";
import { PREFIX } from "../queue/keys.js";
import { Mover } from "../queue/mover/mover.js";
import { keepPolicyPublished, ownersShareOf, type Policy, publishPolicy } from "../queue/policy.js";
import { relayReads } from "../queue/store-relay.js";
import { openFileStore } from "../store/backends/open.js";
import { ByteBudget } from "../system/byte-budget.js";
import type { Telemetry } from "../telemetry/sdk.js";
import { type WebhookOptions, Webhooks } from "../webhook/webhooks.js";
import { type ApiKey, addAuth, ownersOf } from "./auth.js";
import { addBatchRoutes } from "./batch-routes.js";
import { Bodies } from "./bodies.js";
import { Callers, shuttingDown } from "./callers.js";
import { addConnectionLimit } from "./connections.js";
import { type Api, type ApiContext, createApi } from "./context.js";
import { routeNotFound, sendError } from "./errors.js";
import { addFailureRoute } from "./failure-routes.js";
import { addFileRoutes } from "./file-routes.js";
import { addFleetRoutes } from "./fleet-routes.js";
import { addHostCheck } from "./hosts.js";
import { addInputRules } from "./input.js";
import { addJobRoutes } from "./job-routes.js";
import { addMetricsRoutes } from "./metrics-routes.js";
import { addOperationRoutes } from "./operation-routes.js";
import { addProbes, listenForProbes } from "./probes.js";
import { ProcessWatch } from "./process-watch.js";
import { addReference } from "./reference.js";
import { addStatusPage } from "./status-page.js";
import { addTokenizerRoutes } from "./tokenizer-routes.js";
import { addUsageRoute } from "./usage-routes.js";
import { addWebhookRoutes } from "./webhook-routes.js";

export interface ServerOptions {
  host: string;
  port: number;
  probePort?: number;
  keys: ApiKey[];
  /** The names that a server with no key answers to, beside localhost and IP addresses. */
  allowedHosts: string[];
  maxConnections: number;
  policy: Policy;
  dataDir: string;
  /** A folder, or `s3://BUCKET/PREFIX`. The default is in `dataDir`. */
  store?: string;
  webhooks: WebhookOptions;
  batches: BatchFlags;
  /** No work is taken until `modelLoaded`, since a job that names no model could go to an earlier one's queue. */
  awaitsModel?: boolean;
}

const SWEEP_MS = 200;
/** For last answers to be written, and again for parts that would wait for ever on a Redis that is away. */
const CLOSE_STEP_MS = 3000;
const NEEDS_MODEL = ["/v1/jobs", "/v1/jobs/:id/retry", "/v1/batches", "/tokenize", "/detokenize"];
const needsModel = (route = "") => NEEDS_MODEL.includes(route) || findOperation(route) !== undefined;

async function openContext(redis: Redis, log: Logger, options: ServerOptions): Promise<ApiContext> {
  const { policy, dataDir } = options;
  const { limits, retentionMs } = policy;
  const plan = apiPlan(limits, options.maxConnections);
  const owners = ownersOf(options.keys);
  const store = await openFileStore(options.store || defaultStoreIn(dataDir), { spoolFolder: dataDir });
  await publishPolicy(redis, policy);
  const broker = await openBroker(redis, { store });
  broker.models.aliases = policy.aliases;
  const jobs = new Jobs(broker);
  const readSubject = async (id: string, owner?: string) =>
    id.startsWith("batch_") ? readBatchSubject(redis, id) : subjectOf(await jobs.find(owner, id));
  const setup = {
    ...broker,
    prefix: PREFIX,
    dataDir,
    retentionMs,
    log,
    options: options.webhooks,
    readSubject,
    onSettled: (id: string) => jobs.settleWebhook(id),
  };
  const budget = new Budget(redis, policy);
  return {
    ...openCatalog({ redis, store, budget, retentionMs, owners, log }, options.batches),
    ...{ ...broker, jobs, policy, limits, retentionMs, dataDir, log },
    store,
    owners,
    budget,
    bodies: new Bodies(limits, plan, owners.length > 1),
    transfers: new ByteBudget(plan.batches_bytes),
    answers: new ByteBudget(plan.answers_bytes),
    control: new Control(broker),
    webhooks: await Webhooks.start(setup),
  };
}

/** Gives the URL that it listens on. */
async function listen(app: Api, { host, port }: ServerOptions): Promise<string> {
  // The default backlog of 511 drops connections when a client opens a thousand at once.
  await app.listen({ host, port, backlog: 4096 }).catch((error) => {
    if (errorCode(error) !== "EADDRINUSE") throw error;
    throw new Error(`Port ${port} on ${host} is in use. Pass another --port.`);
  });
  const bound = app.server.address() as AddressInfo;
  return `http://${bound.family === "IPv6" ? `[${bound.address}]` : bound.address}:${bound.port}`;
}

/** `redis` is a fail-fast connection, which the caller closes after `close`. */
export async function runServer(redis: Redis, log: Logger, telemetry: Telemetry, options: ServerOptions) {
  const context = await openContext(redis, log, options);
  const { queues, notices, webhooks, models, limits } = context;
  const { maxConnections, policy } = options;
  const coordinator = new Coordinator(context, options.batches);
  const processes = new ProcessWatch(redis, {
    limits,
    maxConnections,
    maxStoredBytes: policy.maxStoredBytes,
  });
  /** Clients that wait on a stored job. They can reconnect to any API process. */
  const watchers = new Callers();
  /** Clients of direct calls, whose work is lost with their connection. */
  const callers = new Callers();
  const loading = new PlateauError(503, "model_loading", "The model is still loading. Try again shortly.");
  let notReady = options.awaitsModel ? loading : undefined;

  const app = createApi({
    // Fastify's lines about each request and address are left out, except when debugging.
    loggerInstance: log.child({}, { level: log.level === "debug" ? "debug" : "warn" }),
    bodyLimit: limits.maxRequestBytes,
    frameworkErrors: sendError,
    return503OnClosing: false,
    forceCloseConnections: true,
  });
  app.setErrorHandler(sendError).setNotFoundHandler(routeNotFound);
  addInputRules(app);
  if (options.keys.length === 0) addHostCheck(app, options.allowedHosts);
  addAuth(app, options.keys);
  addConnectionLimit(app, maxConnections, ownersShareOf(maxConnections, context.owners));
  context.bodies.addTo(app);
  app.addHook("onRequest", ({ method, routeOptions }, _reply, done) => {
    done(notReady && method === "POST" && needsModel(routeOptions.url) ? notReady : undefined);
  });
  await addReference(app);
  addJobRoutes(app, context, watchers);
  addOperationRoutes(app, context, callers, watchers);
  addTokenizerRoutes(app, context, callers);
  await app.register((scope: Api) => addFileRoutes(scope, context, options.batches.maxFileBytes));
  addBatchRoutes(app, new BatchActions(context, coordinator), context);
  addWebhookRoutes(app, context);
  addFleetRoutes(app, context);
  addProbes(app, redis, () => notReady);
  addMetricsRoutes(app, context, telemetry);
  addUsageRoute(app, context);
  addFailureRoute(app, context);
  addStatusPage(app, context, processes);
  const url = await listen(app, options);
  const probes = options.probePort ? await listenForProbes(app, options.host, options.probePort) : undefined;
  const closing = new AbortController();
  keepPolicyPublished(redis, policy, closing.signal);
  context.budget.watch(context.retentionMs, log, closing.signal);
  relayReads(redis, notices, context.store, closing.signal);
  void coordinator.run();
  void keepErasingAttachments(context, closing.signal);
  keepSweeping(context, options.batches, closing.signal);
  const moving = new Mover(context, context.store, log).run(closing.signal);
  processes.start(closing.signal);
  new Sweeper(redis, queues, log).repeat(SWEEP_MS, notices, closing.signal);

  return {
    url,
    models,
    modelLoaded(): void {
      if (notReady === loading) notReady = undefined;
    },
    /** Takes no new work, and resolves once direct calls have been answered or `deadline` aborts. */
    drain(deadline: AbortSignal): Promise<void> {
      notReady = shuttingDown();
      return callers.served(deadline);
    },
    async close(): Promise<void> {
      const answered = AbortSignal.timeout(CLOSE_STEP_MS);
      for (const clients of [watchers, callers]) clients.dismiss();
      for (const clients of [watchers, callers]) await clients.served(answered);
      probes?.[Symbol.dispose]();
      await app.close();
      closing.abort();
      const closed = Promise.allSettled([coordinator.close(), webhooks.close(), moving]);
      await Promise.race([closed, sleep(CLOSE_STEP_MS, null, { ref: false })]);
      notices.close();
    },
  };
}
