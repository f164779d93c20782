// The memory budget, as `plateau plan --json` and /v1/workers show it.
import { type Static, Type } from "typebox";

const Parts = {
  ceiling_bytes: Type.Integer({ description: "The sum of the parts below." }),
  weights_bytes: Type.Integer(),
  adapter_bytes: Type.Integer(),
  kv_bytes: Type.Integer(),
  state_bytes: Type.Optional(
    Type.Integer({ description: "The states of a hybrid or recurrent model's sequences. Otherwise 0." }),
  ),
  compute_bytes: Type.Integer(),
  logits_bytes: Type.Integer(),
  scratch_bytes: Type.Integer(),
  reserve_bytes: Type.Integer(),
};

export const DevicePlan = Type.Object({ name: Type.String(), description: Type.String(), ...Parts });
export type DevicePlan = Static<typeof DevicePlan>;

/** The top-level parts are the engine's on the host. */
export const Plan = Type.Object({
  ...Parts,
  devices: Type.Array(DevicePlan),
  container_bytes: Type.Integer({ description: "The engine's ceiling plus the worker process." }),
  slots: Type.Integer(),
  context: Type.Integer(),
  kv_tokens: Type.Integer(),
  step_tokens: Type.Integer(),
});
export type Plan = Static<typeof Plan>;

/** One part of the plan, on the host and all GPUs together. */
export function plannedBytes(plan: Plan, part: keyof typeof Parts): number {
  return [plan, ...plan.devices].reduce((sum, place) => sum + (place[part] ?? 0), 0);
}
