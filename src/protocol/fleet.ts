// Models and workers, as /v1/models and /v1/workers show them.
import { type Static, Type } from "typebox";
import { Plan } from "./plan.js";
import { nullable } from "./schema.js";
import { TASKS } from "./task.js";

export const ModelInfo = Type.Object({
  id: Type.String(),
  object: Type.Literal("model"),
  created: Type.Integer(),
  owned_by: Type.String(),
  parent: nullable(
    Type.String(),
    "For an adapter, the model under it. For an alias, the model that it names.",
  ),
  task: Type.Enum(TASKS),
  max_model_len: Type.Integer({ description: "Tokens in one sequence, prompt and answer together." }),
  default_max_tokens: Type.Integer({ description: "For a request without max_tokens." }),
  system_fingerprints: Type.Array(Type.String(), {
    description: "Of the weights that workers serve under this name now. More than one is a mixed fleet.",
  }),
});
export type ModelInfo = Static<typeof ModelInfo>;

const DeviceMemory = Type.Object({
  name: Type.String(),
  ceiling_bytes: Type.Integer(),
  buffer_bytes: Type.Integer({ description: "The sum of the engine's buffers." }),
  used_bytes: Type.Integer({ description: "How far the device's free memory has fallen." }),
});

export const WorkerInfo = Type.Object({
  id: Type.String(),
  object: Type.Literal("worker"),
  model: Type.String(),
  system_fingerprint: Type.String({ description: "Of its weights." }),
  adapters: Type.Array(Type.Object({ id: Type.String(), system_fingerprint: Type.String() })),
  max_model_len: Type.Integer(),
  state: Type.Enum(["loading", "ready", "unloaded", "restarting", "unavailable", "draining", "closed"]),
  error: nullable(Type.String(), "Why it is unavailable: it cannot load its model, and takes no work."),
  device: Type.String(),
  host: Type.String(),
  pid: Type.Integer(),
  engine_pid: nullable(Type.Integer()),
  started_at: Type.Integer(),
  jobs_running: Type.Integer(),
  jobs_waiting: Type.Integer({ description: "In the engine, but not yet admitted." }),
  restarts: Type.Object({ crash: Type.Integer(), hang: Type.Integer(), ceiling: Type.Integer() }),
  loads: Type.Integer({
    description:
      "How often its weights have been loaded: at the start, and after a swap, a restart or an idle unload.",
  }),
  tokens: Type.Object(
    { prompt_computed: Type.Integer(), prompt_shared: Type.Integer(), generated: Type.Integer() },
    { description: "Since the present engine was loaded." },
  ),
  memory: Type.Object({
    ceiling_bytes: Type.Integer(),
    rss_bytes: Type.Integer({ description: "The engine's resident memory, which the ceiling bounds." }),
    rss_anon_bytes: Type.Integer({ description: "The engine's RssAnon + VmSwap." }),
    devices: Type.Array(DeviceMemory),
    kv_tokens_used: Type.Integer(),
    kv_tokens_kept: Type.Integer({ description: "Those of kv_tokens_used that only kept prefixes hold." }),
    scratch_bytes_used: Type.Integer(),
    plan: Plan,
  }),
});
export type WorkerInfo = Static<typeof WorkerInfo>;
