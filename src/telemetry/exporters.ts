// The OpenTelemetry SDK and its exporters. Their queues are bounded, so a dead collector only loses telemetry.
import { setTimeout as sleep } from "node:timers/promises";
import { getNumberFromEnv, getStringFromEnv, getStringListFromEnv } from "@opentelemetry/core";
import {
  defaultResource,
  emptyResource,
  envDetector,
  hostDetector,
  resourceFromAttributes,
  serviceInstanceIdDetector,
} from "@opentelemetry/resources";
import {
  ConsoleMetricExporter,
  type MetricData,
  type MetricProducer,
  PeriodicExportingMetricReader,
  type PushMetricExporter,
} from "@opentelemetry/sdk-metrics";
import { NodeSDK } from "@opentelemetry/sdk-node";
import type { Role, Signals, Telemetry } from "./sdk.js";
import { SCOPE } from "./trace-context.js";

const FLUSH_DEADLINE_MS = 2000;

async function otlpMetricExporter(): Promise<PushMetricExporter> {
  const protocol =
    getStringFromEnv("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL") ??
    getStringFromEnv("OTEL_EXPORTER_OTLP_PROTOCOL");
  switch (protocol?.trim()) {
    case "grpc":
      return new (await import("@opentelemetry/exporter-metrics-otlp-grpc")).OTLPMetricExporter();
    case "http/json":
      return new (await import("@opentelemetry/exporter-metrics-otlp-http")).OTLPMetricExporter();
    default:
      return new (await import("@opentelemetry/exporter-metrics-otlp-proto")).OTLPMetricExporter();
  }
}

/** The SDK would build these itself, but without a producer, which is the only way to pass on ready-made histograms. */
async function metricReaders(producer: MetricProducer): Promise<PeriodicExportingMetricReader[]> {
  const names = getStringListFromEnv("OTEL_METRICS_EXPORTER") ?? ["otlp"];
  const exporters: PushMetricExporter[] = [];
  if (names.includes("otlp")) exporters.push(await otlpMetricExporter());
  if (names.includes("console")) exporters.push(new ConsoleMetricExporter());
  const exportIntervalMillis = getNumberFromEnv("OTEL_METRIC_EXPORT_INTERVAL") ?? 60_000;
  const timeoutMs = getNumberFromEnv("OTEL_METRIC_EXPORT_TIMEOUT") ?? 30_000;
  const options = {
    exportIntervalMillis,
    exportTimeoutMillis: Math.min(timeoutMs, exportIntervalMillis),
    metricProducers: [producer],
  };
  return exporters.map((exporter) => new PeriodicExportingMetricReader({ exporter, ...options }));
}

export async function startExporters(role: Role, signals: Signals): Promise<Telemetry> {
  let collect = async (): Promise<MetricData[]> => [];
  const producer: MetricProducer = {
    async collect() {
      const scopeMetrics = [{ scope: { name: SCOPE }, metrics: await collect() }];
      return { resourceMetrics: { resource: emptyResource(), scopeMetrics }, errors: [] };
    },
  };
  const sdk = new NodeSDK({
    resource: defaultResource().merge(
      resourceFromAttributes({ "service.name": "plateau", "plateau.role": role, "process.pid": process.pid }),
    ),
    // The SDK's process detector is left out: it exports the command line, which may hold keys and secrets.
    resourceDetectors: [hostDetector, serviceInstanceIdDetector, envDetector],
    logRecordProcessors: [],
    metricReaders: signals.metrics ? await metricReaders(producer) : [],
    ...(signals.traces ? {} : { spanProcessors: [] }),
  });
  sdk.start();
  return {
    exportMetrics(source) {
      collect = source;
    },
    async readLastMetrics() {
      if (!signals.metrics) return;
      const reading = collect().catch(() => []);
      collect = () => reading;
      await Promise.race([reading, sleep(FLUSH_DEADLINE_MS, null, { ref: false })]);
    },
    async close() {
      await Promise.race([sdk.shutdown().catch(() => {}), sleep(FLUSH_DEADLINE_MS, null, { ref: false })]);
    },
  };
}
