// /v1/usage, and the rule for whose usage a caller may see.
import { Type } from "typebox";
import { badRequest, PlateauError } from "../protocol/errors.js";
import { OWNER } from "../protocol/job.js";
import { DailyUsage } from "../protocol/usage.js";
import { readDailyUsage } from "../queue/usage.js";
import { OPERATOR } from "./auth.js";
import type { Api, ApiContext } from "./context.js";

/** An API with no keys keeps no usage from anyone. */
export function maySeeUsage({ owners }: ApiContext, caller: string, owner: string): boolean {
  return caller === owner || caller === OPERATOR || owners.length === 0;
}

export function addUsageRoute(app: Api, context: ApiContext): void {
  const description =
    "Whose usage to give. It is the caller's by default, and only an operator may name another.";
  const schema = {
    summary: "Requests and tokens for each day and model",
    tags: ["jobs"],
    querystring: Type.Object(
      { owner: Type.Optional(Type.String({ pattern: OWNER.source, description })) },
      { additionalProperties: false },
    ),
    response: { 200: Type.Object({ object: Type.Literal("list"), data: Type.Array(DailyUsage) }) },
  };
  app.get("/v1/usage", { schema }, async ({ owner: caller, query: { owner = caller } }) => {
    if (owner === OPERATOR)
      throw badRequest("missing_field", "An operator has no usage. Add ?owner=NAME.", "owner");
    if (!maySeeUsage(context, caller, owner))
      throw new PlateauError(
        403,
        "not_operator",
        "Only an --operator-key reads another owner's usage.",
        "owner",
      );
    return { object: "list" as const, data: await readDailyUsage(context.redis, owner) };
  });
}
