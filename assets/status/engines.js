// Memory over time: each engine against its ceilings, and the processes around the engines against their plans.
import { chart } from "./chart.js";
import { bar, empty, fact, faint, retained, stateBadge } from "./elements.js";
import { formatBytes, formatCount, formatSeconds, listed, placeOf, sum } from "./format.js";
import { stateOf } from "./models.js";
import { h } from "./preact.js";

/** The places in a point of a worker's history. Its time comes first. */
const [ENGINE_BYTES, DEVICE_BYTES, KV_TOKENS] = [1, 2, 3];

const formatTokens = (tokens) => `${formatCount(tokens)} tokens`;

function gauge(name, used, size, format) {
  return fact(name, `${format(used)} of ${format(size)}`, bar("dd", used, size));
}

function chartsOf({ status: { plan }, history }, now) {
  const series = (place) => ({ now, points: history.map((point) => [point[0], point[place]]) });
  const memory = { limitName: "ceiling", format: formatBytes };
  const kvPool = { limitName: "pool", format: formatTokens, formatTick: formatCount, isBand: true };
  const deviceCeiling = sum(plan.devices, (device) => device.ceiling_bytes);
  return [
    chart({ title: "Resident", limit: plan.ceiling_bytes, ...memory, ...series(ENGINE_BYTES) }),
    deviceCeiling > 0 &&
      chart({ title: "GPU buffers", limit: deviceCeiling, ...memory, ...series(DEVICE_BYTES) }),
    plan.kv_tokens > 0 &&
      chart({ title: "KV in use", limit: plan.kv_tokens, ...kvPool, ...series(KV_TOKENS) }),
  ];
}

function gaugesOf({ status: { plan, stats, rssBytes, restarts }, tokensPerSecond, retainedBytes }) {
  const causes = Object.entries(restarts).flatMap(([cause, count]) => (count ? [`${count} ${cause}`] : []));
  const stateBytes = sum([plan, ...plan.devices], (place) => place.state_bytes ?? 0);
  const usedOn = (name) => stats?.devices.find((device) => device.name === name)?.usedBytes ?? 0;
  return [
    gauge("Resident", rssBytes, plan.ceiling_bytes, formatBytes),
    plan.devices.map(({ name, ceiling_bytes }) => gauge(name, usedOn(name), ceiling_bytes, formatBytes)),
    gauge("KV tokens", stats?.kvTokensUsed ?? 0, plan.kv_tokens, formatCount),
    stateBytes > 0 && gauge("States", stats?.stateBytesUsed ?? 0, stateBytes, formatBytes),
    gauge("Scratch", stats?.scratchBytesUsed ?? 0, plan.scratch_bytes, formatBytes),
    gauge("Slots", stats?.slotsUsed ?? 0, plan.slots, formatCount),
    fact("Tokens a second", formatCount(tokensPerSecond)),
    fact("Left behind by jobs", retained(retainedBytes)),
    fact("Engine restarts", causes.length > 0 ? h("span", { class: "warn" }, causes.join(", ")) : "none"),
  ];
}

function engine(worker, now) {
  const { id, model, serves, report } = worker;
  const description = listed(
    report.status.device,
    `context ${formatCount(report.status.plan.context)}`,
    ...serves.adapters.map((name) => `adapter ${name}`),
    `up ${formatSeconds((now - report.startedAt) / 1000)}`,
    placeOf(worker),
    serves.fingerprints[model],
    id,
  );
  return h(
    "article",
    { key: id, class: "engine card" },
    h("header", {}, h("h3", {}, model), stateBadge(stateOf(worker)), faint(description)),
    h("div", { class: "charts" }, chartsOf(report, now)),
    h("dl", { class: "gauges" }, gaugesOf(report)),
  );
}

export function engines({ workers, at }) {
  if (workers.length === 0) return h("div", { class: "card" }, empty("No worker is up. Jobs wait for one."));
  return workers.map((worker) => engine(worker, at));
}

export function processes({ processes, at: now }) {
  const cards = processes.map(({ name, where, planBytes: limit, history: points }) =>
    h(
      "article",
      { key: `${name} ${where}`, class: "process card" },
      h("header", {}, h("h3", {}, name), faint(where)),
      chart({ title: "Resident", points, now, limit, limitName: "plan", format: formatBytes }),
    ),
  );
  return h("div", { class: "processes" }, cards);
}
