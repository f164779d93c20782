// The fleet's metrics in Prometheus's text format.
import { PrometheusSerializer } from "@opentelemetry/exporter-prometheus";
import { emptyResource } from "@opentelemetry/resources";
import type { TotalUsage } from "../protocol/usage.js";
import type { FleetReading } from "./fleet.js";
import { metricsOf } from "./metrics.js";
import { SCOPE } from "./trace-context.js";

const WITHOUT_TARGET_INFO = true;
const WITHOUT_SCOPE_INFO = true;
const serializer = new PrometheusSerializer("", false, undefined, WITHOUT_TARGET_INFO, WITHOUT_SCOPE_INFO);

export function prometheusText(reading: FleetReading, usage: TotalUsage[]): string {
  const scopeMetrics = [{ scope: { name: SCOPE }, metrics: metricsOf(reading, usage) }];
  return serializer.serialize({ resource: emptyResource(), scopeMetrics });
}
