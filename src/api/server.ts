// The API process: the HTTP routes, the webhook sender, the batch coordinator and the sweeper. It loads no addon.

import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { type FastifyBaseLogger, fastify } from "fastify";
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import { BatchActions } from "../hosted/actions.js";
import { readBatchSubject } from "../hosted/announce.js";
import type { BatchFlags } from "../hosted/context.js";
import { Coordinator } from "../hosted/coordinator.js";
import { OPERATIONS } from "../operations/registry.js";
import { errorCode, PlateauError } from "../protocol/errors.js";
import { Budget } from "../queue/budget.js";
import { Control } from "../queue/control.js";
import { subjectOf } from "../queue/job-record.js";
import { Jobs } from "../queue/jobs.js";
import { PREFIX } from "../queue/keys.js";
import { Models } from "../queue/models.js";
import { Notices } from "../queue/notices.js";
import { type Policy, publishPolicy } from "../queue/policy.js";
import { Queues } from "../queue/queues.js";
import { Sweeper } from "../queue/sweeper.js";
import { Workers } from "../queue/workers.js";
import type { Telemetry } from "../telemetry/sdk.js";
import { type WebhookOptions, Webhooks } from "../webhook/webhooks.js";
import { type ApiKey, addAuth } from "./auth.js";
import { addBatchRoutes } from "./batch-routes.js";
import { addBodyBudget } from "./body-budget.js";
import { Callers, shuttingDown } from "./callers.js";
import type { Api, ApiContext } from "./context.js";
import { routeNotFound, sendError } from "./errors.js";
import { addFileRoutes } from "./file-routes.js";
import { addFleetRoutes } from "./fleet-routes.js";
import { addInputRules } from "./input.js";
import { addJobRoutes } from "./job-routes.js";
import { addMetricsRoutes } from "./metrics-routes.js";
import { addOperationRoutes } from "./operation-routes.js";
import { addReference } from "./reference.js";
import { addStatusPage } from "./status-page.js";
import { addTokenizerRoutes } from "./tokenizer-routes.js";
import { addWebhookRoutes } from "./webhook-routes.js";

export interface ServerOptions {
  host: string;
  port: number;
  keys: ApiKey[];
  policy: Policy;
  dataDir: string;
  webhooks: WebhookOptions;
  batches: BatchFlags;
  /** No work is taken until `modelLoaded`, since a job that names no model could go to an earlier one's queue. */
  awaitsModel?: boolean;
}

const SWEEP_MS = 200;
/** For last answers to be written, and again for parts that would wait for ever on a Redis that is away. */
const CLOSE_STEP_MS = 3000;
const NEEDS_MODEL = new Set([
  "/v1/jobs",
  "/v1/batches",
  "/tokenize",
  "/detokenize",
  ...OPERATIONS.map(({ url }) => url),
]);

async function openContext(redis: Redis, log: Logger, options: ServerOptions): Promise<ApiContext> {
  const { policy, dataDir } = options;
  const { limits, retentionMs } = policy;
  await publishPolicy(redis, policy);
  const queues = new Queues(redis);
  const notices = await Notices.open(redis);
  const jobs = new Jobs(redis, queues, notices);
  const readSubject = async (id: string) =>
    id.startsWith("batch_") ? readBatchSubject(redis, id) : subjectOf(await jobs.read(id));
  const setup = { redis, prefix: PREFIX, dataDir, retentionMs, log, options: options.webhooks, readSubject };
  return {
    ...{ redis, queues, notices, jobs, policy, limits, retentionMs, dataDir, log },
    models: new Models(redis),
    budget: new Budget(redis, policy.maxStoredBytes),
    control: new Control(redis, queues, notices),
    workers: new Workers(redis),
    webhooks: await Webhooks.start(setup),
  };
}

export class Server {
  readonly #app: Api;
  readonly #closed = new AbortController();
  /** Clients that wait on a stored job. They can reconnect to any API process. */
  readonly #watchers = new Callers();
  /** Clients of direct calls, whose work is lost with their connection. */
  readonly #callers = new Callers();
  #notReady: PlateauError | null = null;

  /** `redis` is a fail-fast connection, which the caller closes after `close`. */
  static async start(
    redis: Redis,
    log: Logger,
    telemetry: Telemetry,
    options: ServerOptions,
  ): Promise<Server> {
    const context = await openContext(redis, log, options);
    const server = new Server(context, await Coordinator.start(context, options.batches), options);
    await server.#addRoutes(telemetry);
    await server.#listen();
    new Sweeper(redis, context.queues, log).repeat(SWEEP_MS, server.#closed.signal);
    return server;
  }

  private constructor(
    readonly context: ApiContext,
    private readonly batches: Coordinator,
    private readonly options: ServerOptions,
  ) {
    const { log, limits } = context;
    this.#app = fastify({
      // Fastify's lines about each request and address are left out, except when debugging.
      loggerInstance: log.child({}, { level: log.level === "debug" ? "debug" : "warn" }) as FastifyBaseLogger,
      bodyLimit: limits.maxRequestBytes,
      frameworkErrors: sendError,
      return503OnClosing: false,
      forceCloseConnections: true,
    }).withTypeProvider();
    if (options.awaitsModel) {
      this.#notReady = new PlateauError(
        503,
        "model_loading",
        "The model is still loading. Try again shortly.",
      );
    }
  }

  get url(): string {
    const { address, family, port } = this.#app.server.address() as AddressInfo;
    return `http://${family === "IPv6" ? `[${address}]` : address}:${port}`;
  }

  modelLoaded(): void {
    if (this.#notReady?.code === "model_loading") this.#notReady = null;
  }

  /** Takes no new work, and resolves once direct calls have been answered or `deadline` aborts. */
  async drain(deadline: AbortSignal): Promise<void> {
    this.#notReady = shuttingDown();
    await this.#callers.served(deadline);
  }

  async close(): Promise<void> {
    const { webhooks, queues, notices } = this.context;
    const everyone = [this.#watchers, this.#callers];
    const answered = AbortSignal.timeout(CLOSE_STEP_MS);
    for (const callers of everyone) callers.dismiss();
    for (const callers of everyone) await callers.served(answered);
    await this.#app.close();
    this.#closed.abort();
    const closed = Promise.allSettled([this.batches.close(), webhooks.close()]).then(() => queues.close());
    await Promise.race([closed, sleep(CLOSE_STEP_MS, null, { ref: false })]);
    notices.close();
  }

  async #addRoutes(telemetry: Telemetry): Promise<void> {
    const { context, batches, options } = this;
    const app = this.#app;
    app.setErrorHandler(sendError).setNotFoundHandler(routeNotFound);
    addInputRules(app, context.limits);
    addBodyBudget(app, context.limits);
    addAuth(app, options.keys);
    app.addHook("onRequest", (request, _reply, done) => {
      const refused =
        this.#notReady && request.method === "POST" && NEEDS_MODEL.has(request.routeOptions.url ?? "");
      done((refused && this.#notReady) || undefined);
    });
    await addReference(app);
    addJobRoutes(app, context, this.#watchers);
    addOperationRoutes(app, context, this.#callers);
    addTokenizerRoutes(app, context, this.#callers);
    await app.register(async (scope: Api) => {
      scope.addHook("preHandler", () => batches.ready());
      const fileLimits = { maxBytes: options.batches.maxFileBytes, retentionMs: context.retentionMs };
      await addFileRoutes(scope, batches.files, fileLimits);
      addBatchRoutes(scope, new BatchActions(context, options.batches, batches));
    });
    addWebhookRoutes(app, context.webhooks, async (owner, id) => {
      if (!id.startsWith("batch_")) return context.jobs.get(owner, id);
      await batches.ready();
      return batches.records.find(owner, id);
    });
    addFleetRoutes(app, context, () => this.#notReady);
    addMetricsRoutes(app, context, telemetry);
    addStatusPage(app, context);
  }

  async #listen(): Promise<void> {
    const { host, port } = this.options;
    try {
      // The default backlog of 511 drops connections when a client opens a thousand at once.
      await this.#app.listen({ host, port, backlog: 4096 });
    } catch (error) {
      if (errorCode(error) !== "EADDRINUSE") throw error;
      throw new Error(`Port ${port} on ${host} is in use. Pass another --port.`);
    }
  }
}
