// The fleet's metrics, scraped at /metrics and pushed by OTLP. Their code loads when it is first needed.
import type { Telemetry } from "../telemetry/sdk.js";
import type { Api, ApiContext } from "./context.js";
import { readFleet } from "./fleet-routes.js";

export function addMetricsRoutes(app: Api, context: ApiContext, telemetry: Telemetry): void {
  telemetry.exportMetrics(async () => {
    const { metricsOf } = await import("../telemetry/metrics.js");
    return metricsOf(await readFleet(context));
  });

  const schema = { summary: "Metrics of all workers and queues, for Prometheus", tags: ["operations"] };
  app.get("/metrics", { schema }, async (_request, reply) => {
    const { prometheusText } = await import("../telemetry/prometheus.js");
    const text = prometheusText(await readFleet(context));
    return reply.type("text/plain; version=0.0.4; charset=utf-8").send(text);
  });
}
