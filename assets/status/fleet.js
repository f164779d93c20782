// The engines, the other processes and the queues, which every owner sees alike.
import { memoryChart } from "./chart.js";
import { badge, bar, fact, faint, html, retained, table } from "./elements.js";
import { formatBytes, formatCount, formatSeconds, sum } from "./format.js";

const QUEUE_NAMES = { jobs: "jobs", chunks: "groups of rows", control: "tokenizer calls" };
const SMALL_CHART = { width: 340, height: 130 };

const gauge = (name, used, size, format) =>
  fact(name, `${format(used)} of ${format(size)}`, bar("dd", used, size));

function charts({ status: { plan }, history }, now) {
  // A phone shows the chart at about its own size, where the labels can still be read.
  const size = innerWidth < 600 ? { ...SMALL_CHART, height: 170 } : { width: 800, height: 200 };
  const chart = (title, column, limitBytes) => {
    const points = history.map((point) => ({
      at: point[0],
      bytes: point[column],
      load: point[3] / plan.kv_tokens,
    }));
    return memoryChart({ title, points, limit: "ceiling", limitBytes, now, ...size });
  };
  const deviceBytes = sum(plan.devices, (device) => device.ceiling_bytes);
  return [
    chart("resident", 1, plan.ceiling_bytes),
    ...(deviceBytes ? [chart("on devices", 2, deviceBytes)] : []),
  ];
}

function workerCard({ id, model, serves, report }, now) {
  const { plan, stats, state, device, rssBytes, restarts } = report.status;
  const causes = Object.entries(restarts).flatMap(([cause, count]) => (count ? [`${count} ${cause}`] : []));
  const stateBytes = sum([plan, ...plan.devices], (place) => place.state_bytes ?? 0);
  const about = [
    id,
    device,
    serves.fingerprints[model],
    `context ${formatCount(plan.context)}`,
    ...serves.adapters.map((name) => `adapter ${name}`),
    `up ${formatSeconds((now - report.startedAt) / 1000)}`,
  ]
    .filter(Boolean)
    .join(" · ");
  return html(
    "article",
    { class: "worker card" },
    html("header", {}, html("h3", {}, model), badge(state), faint(about)),
    html("div", {}, ...charts(report, now)),
    html(
      "dl",
      { class: "gauges" },
      gauge("Resident", rssBytes, plan.ceiling_bytes, formatBytes),
      gauge("KV tokens", stats?.kvTokensUsed ?? 0, plan.kv_tokens, formatCount),
      ...(stateBytes ? [gauge("States", stats?.stateBytesUsed ?? 0, stateBytes, formatBytes)] : []),
      gauge("Scratch", stats?.scratchBytesUsed ?? 0, plan.scratch_bytes, formatBytes),
      gauge("Slots", stats?.slotsUsed ?? 0, plan.slots, formatCount),
      fact("Tokens a second", formatCount(report.tokensPerSecond)),
      fact("Left behind by jobs", retained(report.retainedBytes)),
      fact(
        "Engine restarts",
        html("span", { class: causes.length ? "warn" : "" }, causes.join(", ") || "none"),
      ),
    ),
  );
}

export function engines({ workers, at }) {
  return workers.map((worker) => workerCard(worker, at));
}

export function processes({ processes, at }) {
  return processes.map(({ name, where, planBytes, history }) => {
    const points = history.map(([at, bytes]) => ({ at, bytes }));
    return html(
      "article",
      { class: "process card" },
      html("header", {}, html("h3", {}, name), faint(where)),
      memoryChart({
        title: "resident",
        points,
        limit: "plan",
        limitBytes: planBytes,
        now: at,
        ...SMALL_CHART,
      }),
    );
  });
}

export function queues({ queues, applicationQueues, webhooksPending }) {
  const rows = [
    ...queues.map((queue) => ({ ...queue, of: queue.model, holds: QUEUE_NAMES[queue.kind] })),
    ...applicationQueues.map((queue) => ({
      ...queue,
      of: `${queue.prefix}:${queue.name}`,
      holds: "an application's jobs",
    })),
  ];
  const webhooks = html(
    "p",
    { class: "faint footnote" },
    `Webhooks pending: ${formatCount(webhooksPending)}`,
  );
  return table(rows, 2, {
    Queue: (queue) => queue.of,
    Holds: (queue) => queue.holds,
    Waiting: ({ counts }) => formatCount(counts.waiting + counts.prioritized),
    Delayed: ({ counts }) => formatCount(counts.delayed),
    Active: ({ counts }) => formatCount(counts.active),
    "Longest wait": (queue) => (queue.oldestSeconds ? formatSeconds(queue.oldestSeconds) : null),
  }).flatMap((node) => [node, webhooks]);
}
