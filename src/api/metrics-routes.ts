// The fleet's metrics, scraped at /metrics and pushed by OTLP. Their code loads when it is first needed.
import type {} from "@fastify/swagger";
import type { FastifyInstance } from "fastify";
import { type ReadFleet, takeReading } from "../telemetry/fleet.js";
import type { Telemetry } from "../telemetry/sdk.js";

export function addMetricsRoutes(app: FastifyInstance, readFleet: ReadFleet, telemetry: Telemetry): void {
  telemetry.exportMetrics(async () => {
    const { metricsOf } = await import("../telemetry/metrics.js");
    return metricsOf(await takeReading(readFleet));
  });

  const schema = { summary: "Metrics of all workers and queues, for Prometheus", tags: ["operations"] };
  app.get("/metrics", { schema }, async (_request, reply) => {
    const { prometheusText } = await import("../telemetry/prometheus.js");
    const text = prometheusText(await takeReading(readFleet));
    return reply.type("text/plain; version=0.0.4; charset=utf-8").send(text);
  });
}
