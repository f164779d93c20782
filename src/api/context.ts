// What every route is handed.
import type { TypeBoxTypeProvider } from "@fastify/type-provider-typebox";
import { type FastifyServerOptions, fastify } from "fastify";
import type { HostedContext } from "../hosted/context.js";
import type { AnyOperation } from "../operations/registry.js";
import type { Control } from "../queue/control.js";
import type { Policy } from "../queue/policy.js";
import type { ByteBudget } from "../system/byte-budget.js";
import type { Bodies } from "./bodies.js";

declare module "fastify" {
  interface FastifyRequest {
    /** Whose key the request carried; "default" when no keys are set, and OPERATOR for an operator's. */
    owner: string;
  }
  interface FastifyContextConfig {
    /** The operation that the route belongs to, if any. */
    operation?: AnyOperation;
    /** The route's body may have pictures and PDFs, and so be longer than --max-request-bytes. */
    takesFiles?: boolean;
  }
}

function noCompiler(): never {
  throw new Error("A route with a schema was added before `addInputRules`.");
}

/** `addInputRules` sets the compilers. Without these stand-ins, Fastify would first load its own, of 100 modules. */
const schemaController = { compilersFactory: { buildValidator: noCompiler, buildSerializer: noCompiler } };

export const createApi = (options: FastifyServerOptions) =>
  fastify({ ...options, schemaController }).withTypeProvider<TypeBoxTypeProvider>();
export type Api = ReturnType<typeof createApi>;

export interface ApiContext extends HostedContext {
  control: Control;
  policy: Policy;
  bodies: Bodies;
  /** For the responses that are held whole, or need a table to be sent. */
  answers: ByteBudget;
}
