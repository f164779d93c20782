// Turns OpenTelemetry on when the standard OTEL_* variables ask for it. Without them the SDK is never loaded.
import type { MetricData } from "@opentelemetry/sdk-metrics";

export type Role = "serve" | "api" | "worker" | "batch";

export interface Signals {
  traces: boolean;
  metrics: boolean;
}

export interface Telemetry {
  /** Names where the metrics of each OTLP export come from. */
  exportMetrics(collect: () => Promise<MetricData[]>): void;
  /** Takes the reading that `close` will send, while Redis is still open. */
  readLastMetrics(): Promise<void>;
  /** Sends what is buffered. It gives up quickly when the collector is down. */
  close(): Promise<void>;
}

const SILENT: Telemetry = { exportMetrics() {}, async readLastMetrics() {}, async close() {} };

/** The SDK's own default is to export to localhost. Here a signal is on only when a variable names a target. */
export function signalsFrom(env: NodeJS.ProcessEnv): Signals {
  const isOn = (signal: "TRACES" | "METRICS") => {
    if (env.OTEL_SDK_DISABLED?.trim().toLowerCase() === "true") return false;
    const exporter = env[`OTEL_${signal}_EXPORTER`]?.trim();
    if (exporter) return exporter !== "none";
    return Boolean(env.OTEL_EXPORTER_OTLP_ENDPOINT || env[`OTEL_EXPORTER_OTLP_${signal}_ENDPOINT`]);
  };
  return { traces: isOn("TRACES"), metrics: isOn("METRICS") };
}

export async function startTelemetry(role: Role): Promise<Telemetry> {
  const wanted = signalsFrom(process.env);
  // Metrics are read out of Redis by the API, for the whole fleet.
  const signals = { ...wanted, metrics: wanted.metrics && (role === "serve" || role === "api") };
  if (!signals.traces && !signals.metrics) return SILENT;
  const { startExporters } = await import("./exporters.js");
  return startExporters(role, signals);
}
