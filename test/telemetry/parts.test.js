// The pure parts of telemetry: what turns it on, trace headers, and a worker's bounded history.
import fc from "fast-check";
import { expect, test } from "vitest";
import { MemoryHistory } from "../../dist/telemetry/memory-history.js";
import { signalsFrom } from "../../dist/telemetry/sdk.js";
import { spanContextOf } from "../../dist/telemetry/trace-context.js";

const ENDPOINT = { OTEL_EXPORTER_OTLP_ENDPOINT: "http://collector.example" };

test.each([
  [{}, false, false],
  [{ OTEL_SERVICE_NAME: "x", OTEL_EXPORTER_OTLP_ENDPOINT: "" }, false, false],
  [ENDPOINT, true, true],
  [{ ...ENDPOINT, OTEL_SDK_DISABLED: "TRUE" }, false, false],
  [{ ...ENDPOINT, OTEL_METRICS_EXPORTER: "none" }, true, false],
  [{ OTEL_EXPORTER_OTLP_METRICS_ENDPOINT: "http://collector.example" }, false, true],
  [{ OTEL_TRACES_EXPORTER: "console" }, true, false],
])("%j turns on traces: %s, metrics: %s", (env, traces, metrics) => {
  expect(signalsFrom(env)).toEqual({ traces, metrics });
});

const TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736";
const VALID = `00-${TRACE_ID}-00f067aa0ba902b7-01`;

test.each([
  [VALID, TRACE_ID],
  [`01${VALID.slice(2)}-later`, TRACE_ID],
  [`${VALID}-later`, undefined],
  [`ff${VALID.slice(2)}`, undefined],
  [VALID.toUpperCase(), undefined],
  [VALID.replace(TRACE_ID, "0".repeat(32)), undefined],
  [[VALID], undefined],
])("traceparent %j gives trace %s", (traceparent, traceId) => {
  expect(spanContextOf({ traceparent })?.traceId).toBe(traceId);
});

test("any tracestate is cut down to a valid header", () => {
  const valid = fc.property(
    fc.oneof(fc.anything(), fc.string({ unit: fc.constantFrom(..."ab=,\n é"), maxLength: 900, size: "max" })),
    (tracestate) => {
      const kept = spanContextOf({ traceparent: VALID, tracestate }).traceState?.serialize() ?? "";
      expect(kept).toMatch(/^[ -~]{0,512}$/);
    },
  );
  fc.assert(valid, { seed: 1, numRuns: 300 });
});

test("a day of readings fits in 120 points, and keeps its start and its one peak", () => {
  const history = new MemoryHistory();
  for (let second = 0; second < 86_400; second++) history.add([second * 1000, second === 1234 ? 9 : 1, 0, 0]);
  const points = history.points();
  expect(points.length).toBeGreaterThanOrEqual(60);
  expect(points.length).toBeLessThanOrEqual(120);
  expect(points[0][0]).toBe(0);
  expect(points.filter((point) => point[1] === 9)).toHaveLength(1);
});
