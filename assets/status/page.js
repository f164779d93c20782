// Polls the API, and redraws the workers, the queues and the recent jobs.
import { memoryChart } from "./chart.js";
import { formatBytes, formatCount, formatSeconds, html } from "./format.js";

const POLL_MS = 2000;
const RECENT_JOBS = 15;
const TONES = {
  ready: "good",
  completed: "good",
  loading: "busy",
  in_progress: "busy",
  restarting: "warn",
  expired: "warn",
  failed: "bad",
  unavailable: "bad",
};

const sum = (items, read) => items.reduce((total, item) => total + read(item), 0);
const badge = (state) => html("span", { class: `badge ${TONES[state] ?? ""}` }, state.replace("_", " "));
const empty = (text) => html("p", { class: "empty" }, text);
const fact = (name, value, ...rest) => html("div", {}, html("dt", {}, name), html("dd", {}, value), ...rest);

function gauge(name, used, size, format) {
  const bar = html("dd", { class: "bar" });
  bar.style.setProperty("--share", `${size ? (100 * used) / size : 0}%`);
  return fact(name, `${format(used)} of ${format(size)}`, bar);
}

function retained(bytes) {
  return html("span", { class: bytes === 0 ? "good" : "bad" }, formatBytes(bytes));
}

/** A column is its heading and a function from a row to a cell. The first `wordColumns` hold words. */
function table(rows, wordColumns, columns) {
  const cell = (tag, index, content) => html(tag, index < wordColumns ? { class: "words" } : {}, content);
  const head = Object.keys(columns).map((name, index) => cell("th", index, name));
  const cellsOf = (row) => Object.values(columns).map((read, index) => cell("td", index, read(row) ?? "–"));
  const body = rows.map((row) => html("tr", {}, ...cellsOf(row)));
  return html("table", {}, html("thead", {}, html("tr", {}, ...head)), html("tbody", {}, ...body));
}

function totals({ workers, queues, webhooksPending }) {
  const reports = workers.map((worker) => worker.report);
  return [
    fact("Workers", formatCount(workers.length)),
    fact("Backlog", formatCount(sum(queues, ({ counts }) => sum(Object.values(counts), Number)))),
    fact("Webhooks pending", formatCount(webhooksPending)),
    fact("Tokens a second", formatCount(sum(reports, (report) => report.tokensPerSecond))),
    fact("Completed", formatCount(sum(reports, (report) => report.finished.completed))),
    fact("Left behind by jobs", retained(sum(reports, (report) => report.retainedBytes))),
  ];
}

function charts({ status: { plan }, history }, now) {
  const chart = (title, column, ceilingBytes) => {
    const points = history.map((point) => ({
      at: point[0],
      bytes: point[column],
      load: point[3] / plan.kv_tokens,
    }));
    // A worker's clock may run ahead of the API's.
    return memoryChart({ title, points, ceilingBytes, now: Math.max(now, points.at(-1).at) });
  };
  const deviceBytes = sum(plan.devices, (device) => device.ceiling_bytes);
  return [
    chart("resident", 1, plan.ceiling_bytes),
    ...(deviceBytes ? [chart("on devices", 2, deviceBytes)] : []),
  ];
}

function workerCard({ id, model, serves, report }, now) {
  const { plan, stats, state, device, rssBytes, restarts, error } = report.status;
  const causes = Object.entries(restarts).flatMap(([cause, count]) => (count ? [`${count} ${cause}`] : []));
  const about = [
    id,
    device,
    serves?.fingerprints[model],
    `context ${formatCount(plan.context)}`,
    ...(serves?.adapters ?? []).map((name) => `adapter ${name}`),
    `up ${formatSeconds((now - report.startedAt) / 1000)}`,
  ]
    .filter(Boolean)
    .join(" · ");
  return html(
    "article",
    { class: "worker card" },
    html("header", {}, html("h3", {}, model), badge(state), html("span", { class: "faint" }, about)),
    html("div", {}, ...(error ? [html("p", { class: "bad" }, error)] : []), ...charts(report, now)),
    html(
      "dl",
      { class: "gauges" },
      gauge("Resident", rssBytes, plan.ceiling_bytes, formatBytes),
      gauge("KV tokens", stats?.kvTokensUsed ?? 0, plan.kv_tokens, formatCount),
      gauge("Scratch", stats?.scratchBytesUsed ?? 0, plan.scratch_bytes, formatBytes),
      gauge("Slots", stats?.slotsUsed ?? 0, plan.slots, formatCount),
      fact("Tokens a second", formatCount(report.tokensPerSecond)),
      fact(
        "Engine restarts",
        html("span", { class: causes.length ? "warn" : "" }, causes.join(", ") || "none"),
      ),
    ),
  );
}

function mixedWeights({ weights }) {
  return weights
    .filter(({ fingerprints }) => fingerprints.length > 1)
    .map(({ name, fingerprints }) =>
      html(
        "p",
        { class: "warn", role: "alert" },
        `Workers serve different weights as ${name}: ${fingerprints.join(", ")}.`,
      ),
    );
}

function queueTable(queues) {
  return table(queues, 2, {
    Model: (queue) => queue.model,
    Queue: (queue) => (queue.kind === "chunks" ? "batch chunks" : queue.kind),
    Waiting: ({ counts }) => formatCount(counts.waiting + counts.prioritized),
    Delayed: ({ counts }) => formatCount(counts.delayed),
    Active: ({ counts }) => formatCount(counts.active),
    "Longest wait": (queue) => (queue.oldestSeconds ? formatSeconds(queue.oldestSeconds) : null),
  });
}

function noteOn(job) {
  const pairs = Object.entries(job.metadata ?? {}).map(([name, value]) => `${name}: ${value}`);
  const note = job.error?.message ?? pairs.join(", ");
  return html("span", { class: "faint", title: note }, note);
}

function jobTable(jobs, now) {
  const receipt = (field, format) => (job) => job.memory && format(job.memory[field]);
  return table(jobs, 3, {
    Job: (job) => html("code", {}, job.id),
    Status: (job) => badge(job.status),
    Note: noteOn,
    Age: (job) => formatSeconds(Math.max(0, now / 1000 - job.created_at)),
    "KV reserved": receipt("kv_tokens_reserved", formatCount),
    Peak: receipt("kv_tokens_peak", formatCount),
    Shared: receipt("kv_tokens_shared", formatCount),
    "KV bytes": receipt("kv_bytes_peak", formatBytes),
    Scratch: receipt("scratch_bytes_peak", formatBytes),
    Retained: receipt("retained_bytes", retained),
  });
}

async function read(path) {
  // Not the page's own address: fetch refuses one that holds a password.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(5 * POLL_MS) });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error.message);
  return body;
}

function show(id, nodes, whenNone) {
  const section = document.getElementById(id);
  // Redrawing would take away an id that someone is selecting.
  if (!getSelection().isCollapsed && section.contains(getSelection().anchorNode)) return;
  section.replaceChildren(...(nodes.length ? nodes : [empty(whenNone)]));
}

function showConnection(tone, text) {
  const connection = document.getElementById("connection");
  connection.className = `badge ${tone}`;
  if (connection.textContent !== text) connection.textContent = text;
}

async function refresh() {
  try {
    const [fleet, { data: jobs }] = await Promise.all([
      read("status/fleet"),
      read(`v1/jobs?limit=${RECENT_JOBS}`),
    ]);
    const cards = fleet.workers.map((worker) => workerCard(worker, fleet.at));
    show("totals", totals(fleet));
    show("workers", [...mixedWeights(fleet), ...cards], "No worker is up. Jobs wait for one.");
    show("queues", fleet.queues.length ? [queueTable(fleet.queues)] : [], "No model is registered yet.");
    show("jobs", jobs.length ? [jobTable(jobs, fleet.at)] : [], "No jobs yet.");
    showConnection("good", "live");
  } catch (error) {
    showConnection("bad", `out of date: ${error.message}`);
  }
  setTimeout(refresh, POLL_MS);
}

await refresh();
