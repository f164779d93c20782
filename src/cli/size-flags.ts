// The API's flags that its memory plan and Redis's depend on. `plateau plan` takes them too.
import type { Option } from "commander";
import { DEFAULT_MAX_CONNECTIONS } from "../protocol/process-plan.js";
import { DEFAULT_POLICY } from "../queue/policy.js";
import { flag, integer, size } from "./flags.js";

export interface SizeFlags {
  maxStored: number;
  maxConnections: number;
}

export function sizeFlags(): Option[] {
  return [
    flag("--max-stored <size>", "bytes of jobs and results in Redis", size).default(
      DEFAULT_POLICY.maxStoredBytes,
      "1GiB",
    ),
    flag("--max-connections <n>", "requests that are open at once", integer(1)).default(
      DEFAULT_MAX_CONNECTIONS,
    ),
  ];
}
