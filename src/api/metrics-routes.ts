// The fleet's metrics, scraped at /metrics and pushed by OTLP. Their code loads when it is first needed.
import { readTotalUsage } from "../queue/usage.js";
import type { Telemetry } from "../telemetry/sdk.js";
import type { Api, ApiContext } from "./context.js";
import { readFleet } from "./fleet-routes.js";
import { maySeeUsage } from "./usage-routes.js";

export function addMetricsRoutes(app: Api, context: ApiContext, telemetry: Telemetry): void {
  telemetry.exportMetrics(async () => {
    const { metricsOf } = await import("../telemetry/metrics.js");
    return metricsOf(await readFleet(context), await readTotalUsage(context.redis));
  });

  const schema = { summary: "Metrics of all workers and queues, for Prometheus", tags: ["operations"] };
  app.get("/metrics", { schema }, async (request, reply) => {
    const { prometheusText } = await import("../telemetry/prometheus.js");
    const usage = await readTotalUsage(context.redis);
    const visible = usage.filter(({ owner }) => maySeeUsage(context, request.owner, owner));
    const text = prometheusText(await readFleet(context), visible);
    return reply.type("text/plain; version=0.0.4; charset=utf-8").send(text);
  });
}
