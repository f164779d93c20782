// What every route is handed.
import type { TypeBoxTypeProvider } from "@fastify/type-provider-typebox";
import type {
  FastifyBaseLogger,
  FastifyInstance,
  RawReplyDefaultExpression,
  RawRequestDefaultExpression,
  RawServerDefault,
} from "fastify";
import type { Redis } from "ioredis";
import type { Logger } from "pino";
import type { Limits } from "../protocol/limits.js";
import type { Budget } from "../queue/budget.js";
import type { Control } from "../queue/control.js";
import type { Jobs } from "../queue/jobs.js";
import type { Models } from "../queue/models.js";
import type { Notices } from "../queue/notices.js";
import type { Policy } from "../queue/policy.js";
import type { Queues } from "../queue/queues.js";
import type { Workers } from "../queue/workers.js";
import type { Webhooks } from "../webhook/webhooks.js";

declare module "fastify" {
  interface FastifyRequest {
    /** Whose key the request carried; "default" when no keys are set. */
    owner: string;
  }
}

export type Api = FastifyInstance<
  RawServerDefault,
  RawRequestDefaultExpression,
  RawReplyDefaultExpression,
  FastifyBaseLogger,
  TypeBoxTypeProvider
>;

export interface ApiContext {
  /** Fails fast. A route lets its errors pass, and the caller gets a 503. */
  redis: Redis;
  queues: Queues;
  models: Models;
  budget: Budget;
  notices: Notices;
  jobs: Jobs;
  control: Control;
  workers: Workers;
  webhooks: Webhooks;
  policy: Policy;
  limits: Limits;
  retentionMs: number;
  dataDir: string;
  log: Logger;
}
