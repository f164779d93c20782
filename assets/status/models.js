// A line for each registered model: who serves it, and how busy it is.
import { badge, empty, faint, stateBadge } from "./elements.js";
import { counted, formatCount, listed, sum } from "./format.js";
import { h } from "./preact.js";

/** The unfinished requests that a worker of `model` could run, by every road. */
export function requestsFor({ name, jobs, rows }, { applicationQueues }) {
  const itsQueues = applicationQueues.filter(({ models }) => models.includes(name));
  return jobs + rows + sum(itsQueues, ({ backlog }) => backlog);
}

export const stateOf = ({ draining, report }) => (draining ? "draining" : report.status.state);

/** Such as "2 ready" and "1 draining". */
function workerBadges(workers) {
  if (workers.length === 0) return badge("no worker", "bad");
  return [...Map.groupBy(workers, stateOf)].map(([state, alike]) =>
    stateBadge(state, `${counted(alike.length, "worker")} ${state}`),
  );
}

function activityOf(workers, requests) {
  if (requests === 0) return "idle";
  const rate = Math.round(sum(workers, ({ report }) => report.tokensPerSecond));
  return listed(`${formatCount(requests)} unfinished`, rate > 0 && `${counted(rate, "token")} a second`);
}

function line(model, fleet) {
  const workers = fleet.workers.filter((worker) => worker.model === model.name);
  const devices = new Set(workers.map(({ report }) => report.status.device));
  return h(
    "a",
    { key: model.name, class: "model", href: "#engines" },
    h("strong", {}, model.name),
    h("span", { class: "badges" }, workerBadges(workers)),
    faint(listed(model.task, ...devices)),
    h("span", { class: "figure" }, activityOf(workers, requestsFor(model, fleet))),
  );
}

export function models(fleet) {
  const lines = fleet.models.map((model) => line(model, fleet));
  const none = "No model is registered yet. Start a worker, and its model appears here.";
  return h(
    "section",
    { id: "models", class: "card", "aria-label": "Models" },
    lines.length > 0 ? lines : empty(none),
  );
}
