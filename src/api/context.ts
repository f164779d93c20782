// What every route is handed.
import type { TypeBoxTypeProvider } from "@fastify/type-provider-typebox";
import type {
  FastifyBaseLogger,
  FastifyInstance,
  RawReplyDefaultExpression,
  RawRequestDefaultExpression,
  RawServerDefault,
} from "fastify";
import type { HostedContext } from "../hosted/context.js";
import type { Control } from "../queue/control.js";
import type { Jobs } from "../queue/jobs.js";
import type { Policy } from "../queue/policy.js";
import type { Workers } from "../queue/workers.js";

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

export interface ApiContext extends HostedContext {
  jobs: Jobs;
  control: Control;
  workers: Workers;
  policy: Policy;
}
