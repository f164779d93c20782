// What a worker hands to its sources.
import type { Limits } from "../protocol/limits.js";
import type { ConsumerContext } from "../queue/consumer/consumer.js";
import type { Notices } from "../queue/notices.js";
import type { TaskHandler } from "./task.js";

export interface WorkerContext extends Omit<ConsumerContext, "canWork"> {
  handler: TaskHandler;
  notices: Notices;
  limits: Limits;
}
