// What a worker hands to the handler of each of a model's queues.
import type { Limits } from "../protocol/limits.js";
import type { ConsumerContext } from "../queue/consumer.js";
import type { Notices } from "../queue/notices.js";
import type { Runner } from "../runner/runner.js";
import type { WorkerMeter } from "../telemetry/worker-meter.js";
import type { LookAhead } from "./look-ahead.js";
import type { Peers } from "./peers.js";
import type { Quarantine } from "./quarantine.js";

export interface WorkerContext extends ConsumerContext {
  runner: Runner;
  peers: Peers;
  quarantine: Quarantine;
  notices: Notices;
  meter: WorkerMeter;
  limits: Limits;
  /** How many models the worker has. They share its bounds on what it holds. */
  modelCount: number;
  /** Of each queue of jobs, internal or an application's. */
  lookAhead: LookAhead;
}
