// Batch files that were written for a hosted service name its models. With one model loaded, any name means that one.
import type { InferenceRequest } from "../../protocol/request.js";
import { quote } from "../../protocol/request-check.js";
import type { Meter } from "./meter.js";

/** With adapters, a name chooses among them, so a wrong one stays an error. */
export function modelRenamer({ name, adapters }: { name: string; adapters: string[] }, meter: Meter) {
  let hasSaid = false;
  return ({ body }: InferenceRequest): void => {
    if (adapters.length > 0 || body.model == null || body.model === name) return;
    if (!hasSaid)
      meter.say(`Rows that name another model, such as ${quote(body.model)}, run on ${quote(name)}.`);
    hasSaid = true;
    body.model = name;
  };
}
