// The memory budget, as `plateau plan --json` and /v1/workers show it.
import { type Static, Type } from "typebox";

const Parts = {
  ceiling_bytes: Type.Integer({ description: "The sum of the parts below." }),
  weights_bytes: Type.Integer(),
  adapter_bytes: Type.Integer(),
  kv_bytes: Type.Integer(),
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
