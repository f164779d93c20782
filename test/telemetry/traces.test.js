// What an OTLP receiver gets from a real API and worker.

import { randomBytes } from "node:crypto";
import { node, tracing } from "@opentelemetry/sdk-node";
import { BullMQOtel } from "bullmq-otel";
import OpenAI, { toFile } from "openai";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { bullmqAt } from "../support/bullmq.js";
import { until } from "../support/processes.js";
import { startReceiver, WEBHOOK_FLAGS } from "../support/receiver.js";
import { startFleet } from "../support/service.js";

const PRIVATE = "my-private-words";
const CALLER_SPAN = "00f067aa0ba902b7";
const CHAT = { messages: [{ role: "user", content: PRIVATE }], max_tokens: 12, ignore_eos: true };

const exportingTo = ({ url }) => ({
  OTEL_EXPORTER_OTLP_ENDPOINT: url,
  OTEL_EXPORTER_OTLP_PROTOCOL: "http/json",
  OTEL_SERVICE_NAME: "inference",
  OTEL_BSP_SCHEDULE_DELAY: "50",
  OTEL_METRIC_EXPORT_INTERVAL: "1000",
});

let fleet, collector, receiver;

beforeAll(async () => {
  [collector, receiver] = await Promise.all([startReceiver(), startReceiver()]);
  const env = exportingTo(collector);
  fleet = await startFleet({ apiFlags: WEBHOOK_FLAGS, workerFlags: ["--queue", "inference"], env });
});
afterAll(async () => {
  await fleet?.stop();
  await Promise.all([collector.close(), receiver.close()]);
});

const plain = (attributes) =>
  Object.fromEntries(attributes.map(({ key, value }) => [key, Object.values(value)[0]]));
const exported = (path) =>
  collector.calls.filter((call) => call.path === path).map((call) => JSON.parse(call.body));

function spans() {
  return exported("/v1/traces")
    .flatMap((request) => request.resourceSpans)
    .flatMap(({ resource, scopeSpans }) =>
      scopeSpans
        .flatMap((scope) => scope.spans)
        .map((span) => ({
          ...span,
          attributes: plain(span.attributes),
          resource: plain(resource.attributes),
        })),
    );
}

function newCaller() {
  const traceId = randomBytes(16).toString("hex");
  return { traceId, headers: { traceparent: `00-${traceId}-${CALLER_SPAN}-01` } };
}

/** The trace's spans by name, once it has all of `names`. */
function traceWith(traceId, ...names) {
  return until(() => {
    const trace = spans().filter((span) => span.traceId === traceId);
    const named = Object.fromEntries(trace.map((span) => [span.name, span]));
    expect(Object.keys(named)).toHaveLength(trace.length);
    return names.every((name) => named[name]) && named;
  }, `the spans ${names}`);
}

async function runTraced(body, extra) {
  const { traceId, headers } = newCaller();
  const url = body.messages ? "/v1/chat/completions" : "/v1/completions";
  const { id } = (await fleet.call("POST", "/v1/jobs", { url, body, ...extra }, headers)).body;
  return { traceId, job: await fleet.finished(id) };
}

test("a job is one connected trace, from the caller's span to the webhook, with its receipt", async () => {
  const { traceId, job } = await runTraced(CHAT, {
    webhook_url: `${receiver.url}/${PRIVATE}`,
    metadata: { PRIVATE },
  });
  const trace = await traceWith(traceId, "submit job", "chat tiny", "webhook");
  const names = new Map([
    [CALLER_SPAN, "caller"],
    ...Object.values(trace).map((span) => [span.spanId, span.name]),
  ]);
  expect(
    Object.fromEntries(Object.values(trace).map((span) => [span.name, names.get(span.parentSpanId)])),
  ).toEqual({
    "submit job": "caller",
    "chat tiny": "submit job",
    "queue wait": "chat tiny",
    admission: "chat tiny",
    prefill: "chat tiny",
    decode: "chat tiny",
    webhook: "submit job",
  });

  const { attributes, resource } = trace["chat tiny"];
  expect(resource).toMatchObject({ "service.name": "inference", "plateau.role": "worker" });
  expect(attributes).toMatchObject({
    "plateau.job.id": job.id,
    "gen_ai.usage.input_tokens": job.result.usage.prompt_tokens,
    "gen_ai.usage.output_tokens": 12,
  });
  expect(job.memory.kv_tokens_peak).toBeGreaterThan(0);
  for (const [field, value] of Object.entries(job.memory))
    expect(attributes[`plateau.memory.${field}`]).toBe(value);
  expect(trace.prefill.endTimeUnixNano).toBe(trace.decode.startTimeUnixNano);
  expect((await receiver.heard(job.id))[0].headers.traceparent).toBe(
    `00-${traceId}-${trace.webhook.spanId}-01`,
  );
});

test("a direct call joins its caller's trace too", async () => {
  const { traceId, headers } = newCaller();
  await fleet.call("POST", "/v1/chat/completions", CHAT, headers);
  const trace = await traceWith(traceId, "submit job", "chat tiny");
  expect(trace["chat tiny"].parentSpanId).toBe(trace["submit job"].spanId);
});

test.each([
  ["/v1/chat/completions", { ...CHAT, max_tokens: 1 }, "length"],
  ["/v1/responses", { input: "Hi", max_output_tokens: 1, temperature: 0 }, "incomplete"],
])("the span of %s says why the answer ended", async (url, body, reason) => {
  const { traceId, headers } = newCaller();
  await fleet.call("POST", url, body, headers);
  const { attributes } = (await traceWith(traceId, "chat tiny"))["chat tiny"];
  expect(JSON.stringify(attributes["gen_ai.response.finish_reasons"])).toContain(`"${reason}"`);
});

test("a job of an application's queue is a child of the span that bullmq-otel made for it", async () => {
  const exporter = new tracing.InMemorySpanExporter();
  const provider = new node.NodeTracerProvider({
    spanProcessors: [new tracing.SimpleSpanProcessor(exporter)],
  });
  provider.register();
  onTestFinished(() => provider.shutdown());
  const bullmq = bullmqAt(fleet.redisUrl);
  const queue = bullmq.queue("inference", { telemetry: new BullMQOtel({ tracerName: "application" }) });
  const spanOf = async (job, name) => {
    const added = exporter.getFinishedSpans().find((span) => span.attributes["bullmq.job.id"] === job.id);
    const trace = await traceWith(added.spanContext().traceId, name);
    expect(trace[name].parentSpanId).toBe(added.spanContext().spanId);
    return trace;
  };

  const job = await queue.add("greet", CHAT);
  const { memory } = await job.waitUntilFinished(bullmq.events("inference"), 60_000);
  const trace = await spanOf(job, "chat tiny");
  expect(Object.keys(trace).sort()).toEqual(["admission", "chat tiny", "decode", "prefill", "queue wait"]);
  expect(memory.kv_tokens_peak).toBeGreaterThan(0);
  expect(trace["chat tiny"].attributes).toMatchObject({
    "plateau.job.id": job.id,
    "messaging.destination.name": "inference",
    ...Object.fromEntries(Object.entries(memory).map(([field, value]) => [`plateau.memory.${field}`, value])),
  });

  const failed = await spanOf(await queue.add("greet", { ...CHAT, n: PRIVATE }), "unknown tiny");
  expect(failed["unknown tiny"].attributes["error.type"]).toBe("invalid_value");
  expect(JSON.stringify(failed) + fleet.workers[0].output()).not.toContain(PRIVATE);
});

test("a job that fails or expires is an error with a code", async () => {
  const failed = await runTraced({ prompt: PRIVATE.repeat(3000) });
  const expired = await runTraced(
    { prompt: PRIVATE, max_tokens: 2000, ignore_eos: true },
    { timeout_seconds: 0.001 },
  );
  for (const { traceId, job } of [failed, expired]) {
    const span = (await traceWith(traceId, "text_completion tiny"))["text_completion tiny"];
    expect(span.status.code).toBe(2);
    expect(span.attributes).toMatchObject({ "error.type": job.error.code, "plateau.status": job.status });
  }
});

test("a batch's rows are traces of their own, linked to the batch's", async () => {
  const { traceId, headers } = newCaller();
  const openai = new OpenAI({ baseURL: `${fleet.url}/v1`, apiKey: "none", defaultHeaders: headers });
  const endpoint = "/v1/chat/completions";
  const lines = ["a", "b"].map((custom_id) =>
    JSON.stringify({ custom_id, method: "POST", url: endpoint, body: CHAT }),
  );
  const file = await openai.files.create({
    purpose: "batch",
    file: await toFile(Buffer.from(lines.join("\n")), "rows.jsonl"),
  });
  const batch = await openai.batches.create({ input_file_id: file.id, endpoint, completion_window: "24h" });

  const rowsOf = () =>
    spans().filter(
      ({ attributes }) => attributes["plateau.batch.id"] === batch.id && attributes["plateau.row.line"],
    );
  await until(() => rowsOf().length === 2);
  expect(new Set([traceId, ...rowsOf().map((row) => row.traceId)]).size).toBe(3);
  expect(rowsOf().map((row) => row.links[0].traceId)).toEqual([traceId, traceId]);
});

test("metrics arrive by OTLP, and none names a job", async () => {
  const job = await fleet.run(CHAT);
  const metrics = await until(() => {
    const last =
      exported("/v1/metrics")
        .at(-1)
        ?.resourceMetrics[0].scopeMetrics.flatMap((scope) => scope.metrics) ?? [];
    const named = Object.fromEntries(last.map((metric) => [metric.name, metric]));
    return named["plateau.time_to_first_token_seconds"]?.histogram.dataPoints[0].count > 0 && named;
  });
  const { memory } = (await fleet.call("GET", "/v1/workers")).body.data[0];
  expect(metrics["plateau.memory.ceiling_bytes"].gauge.dataPoints[0].asDouble).toBe(memory.ceiling_bytes);
  expect(JSON.stringify(metrics)).not.toContain(job.id.slice(0, 8));
});

test("a shutdown sends the last reading of the metrics", async () => {
  const last = await startReceiver();
  onTestFinished(() => last.close());
  const env = {
    OTEL_EXPORTER_OTLP_METRICS_ENDPOINT: last.url,
    OTEL_EXPORTER_OTLP_PROTOCOL: "http/json",
    OTEL_METRIC_EXPORT_INTERVAL: "3600000",
  };
  const { api, stop } = await startFleet({ workers: 0, env });
  onTestFinished(stop);
  expect(await api.stop()).toBe(0);
  expect(last.calls.map(({ body }) => body)).toEqual([expect.stringContaining("plateau.webhooks.pending")]);
});

test("no prompt, result or secret reaches the collector or the logs", async () => {
  const { traceId, job } = await runTraced({ prompt: PRIVATE, echo: true, max_tokens: 2 });
  await traceWith(traceId, "text_completion tiny");
  expect(job.result.choices[0].text).toContain(PRIVATE);
  const everything = [
    ...collector.calls.map((call) => call.body),
    fleet.api.output(),
    fleet.workers[0].output(),
  ].join();
  expect(everything).not.toMatch(new RegExp(`${PRIVATE}|whsec_`));
});

test("a collector that hangs costs no job, and does not hold up a shutdown", async () => {
  const hung = await startReceiver();
  onTestFinished(() => hung.close());
  hung.answer = () => {};
  const { run, workers, stop } = await startFleet({ env: exportingTo(hung) });
  onTestFinished(stop);
  const jobs = await Promise.all(Array.from({ length: 20 }, () => run(CHAT)));
  expect(jobs.map((job) => job.status)).toEqual(Array(20).fill("completed"));
  expect(await workers[0].stop()).toBe(0);
});
