// The API process: the HTTP routes, the webhook sender, the batch coordinator and the sweeper. It loads no addon.

import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { type FastifyBaseLogger, fastify } from "fastify";
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import type { BatchFlags } from "../hosted/context.js";
import { OPERATIONS } from "../operations/registry.js";
import { PlateauError } from "../protocol/errors.js";
import { isFinal } from "../protocol/job.js";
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
import { type Batches, startBatches } from "./batch-service.js";
import { addBodyBudget } from "./body-budget.js";
import { Callers, shuttingDown } from "./callers.js";
import type { Api, ApiContext } from "./context.js";
import { routeNotFound, sendError } from "./errors.js";
import { addFleetRoutes, fleetReader } from "./fleet-routes.js";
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

async function openParts(redis: Redis, log: Logger, options: ServerOptions) {
  const { policy, dataDir } = options;
  const { limits, retentionMs } = policy;
  await publishPolicy(redis, policy);
  const queues = new Queues(redis);
  const notices = await Notices.open(redis);
  const jobs = new Jobs(redis, queues, notices);
  // The sender and the batches each need the other, so a batch's event waits until both are there.
  const readSubject = async (id: string) =>
    id.startsWith("batch_") ? (await batches).readSubject(id) : subjectOf(await jobs.read(id));
  const setup = { redis, prefix: PREFIX, dataDir, retentionMs, log, options: options.webhooks, readSubject };
  const context: ApiContext = {
    ...{ redis, queues, notices, jobs, policy, limits, retentionMs, dataDir, log },
    models: new Models(redis),
    budget: new Budget(redis, policy.maxStoredBytes),
    control: new Control(redis, queues, notices),
    workers: new Workers(redis),
    webhooks: await Webhooks.start(setup),
  };
  const batches = startBatches(context, options.batches);
  return { context, batches: await batches };
}

export class Server {
  readonly #app: Api;
  readonly #sweeper: Sweeper;
  /** Those who only watch a job, and can take that up again anywhere. */
  readonly #watchers = new Callers();
  /** Those whose work is lost with their connection. */
  readonly #callers = new Callers();
  #notReady: PlateauError | null = null;

  /** `redis` is a fail-fast connection, which the caller closes after `close`. */
  static async start(
    redis: Redis,
    log: Logger,
    telemetry: Telemetry,
    options: ServerOptions,
  ): Promise<Server> {
    const { context, batches } = await openParts(redis, log, options);
    const server = new Server(context, batches, options);
    await server.#addRoutes(telemetry);
    await server.#listen();
    void server.#sweeper.repeat(SWEEP_MS);
    return server;
  }

  private constructor(
    readonly context: ApiContext,
    private readonly batches: Batches,
    private readonly options: ServerOptions,
  ) {
    const { redis, queues, log, limits } = context;
    this.#sweeper = new Sweeper(redis, queues, log);
    this.#app = fastify({
      // Its own lines about requests and addresses are no news.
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
    this.#sweeper.close();
    const closed = Promise.allSettled([this.batches.close(), webhooks.close()]).then(() => queues.close());
    await Promise.race([closed, sleep(CLOSE_STEP_MS, null, { ref: false })]);
    notices.close();
  }

  async #addRoutes(telemetry: Telemetry): Promise<void> {
    const { context, batches } = this;
    const app = this.#app;
    app.setErrorHandler(sendError).setNotFoundHandler(routeNotFound);
    addInputRules(app, context.limits);
    addBodyBudget(app, context.limits);
    addAuth(app, this.options.keys);
    app.addHook("onRequest", (request, _reply, done) => {
      const refused =
        this.#notReady && request.method === "POST" && NEEDS_MODEL.has(request.routeOptions.url ?? "");
      done((refused && this.#notReady) || undefined);
    });
    await addReference(app);
    addJobRoutes(app, context, this.#watchers);
    addOperationRoutes(app, context, this.#callers);
    addTokenizerRoutes(app, context, this.#callers);
    await batches.addRoutes(app);
    addWebhookRoutes(app, context.webhooks, async ({ owner }, id) => {
      if (id.startsWith("batch_")) return batches.findSubject(owner, id);
      const { webhookUrl, status } = await context.jobs.get(owner, id);
      return { url: webhookUrl, final: isFinal(status) };
    });
    addFleetRoutes(app, context, () => this.#notReady);
    addMetricsRoutes(app, fleetReader(context), telemetry);
    addStatusPage(app, fleetReader(context));
  }

  async #listen(): Promise<void> {
    const { host, port } = this.options;
    try {
      // The default backlog of 511 drops connections when a client opens a thousand at once.
      await this.#app.listen({ host, port, backlog: 4096 });
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "EADDRINUSE") throw error;
      throw new Error(`Port ${port} on ${host} is in use. Pass another --port.`);
    }
  }
}
