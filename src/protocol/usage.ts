// An owner's usage, as /v1/usage shows it.
import { type Static, Type } from "typebox";

export const USAGE_COUNTS = ["requests", "input_tokens", "cached_tokens", "output_tokens"] as const;
export type UsageCounts = Record<(typeof USAGE_COUNTS)[number], number>;

export const DailyUsage = Type.Object({
  date: Type.String({ description: "The day in UTC on which the requests completed, as YYYY-MM-DD." }),
  model: Type.String({ description: "The model or adapter that answered." }),
  requests: Type.Integer({ description: "Jobs, direct calls and batch rows that completed." }),
  input_tokens: Type.Integer(),
  cached_tokens: Type.Integer({ description: "These are part of input_tokens." }),
  output_tokens: Type.Integer(),
});
export type DailyUsage = Static<typeof DailyUsage>;

export interface TotalUsage extends UsageCounts {
  owner: string;
  model: string;
}
