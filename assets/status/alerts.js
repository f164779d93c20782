// What an operator must know at once, in plain sentences. A screen reader repeats an alert whenever its text changes,
// so alerts give the time of day, and no count that moves.
import { counted, formatBytes, formatClock, placeOf, queueName, sum } from "./format.js";
import { requestsFor } from "./models.js";
import { h } from "./preact.js";

function alert(tone, headline, detail) {
  const content = [h("strong", {}, headline), " ", detail];
  return h("p", { key: headline, class: `alert ${tone}`, role: "alert" }, ...content);
}

export function outOfDate(fault, readAt) {
  const detail = readAt ? `This page shows how things stood at ${formatClock(readAt)}.` : "";
  return h("div", { id: "out-of-date" }, alert("", fault, detail));
}

/** One alert for each model, so that a worker that dies in a loop does not fill the screen. */
function deaths({ deadWorkers }) {
  return [...Map.groupBy(deadWorkers, ({ model }) => model)].map(([model, dead]) => {
    const last = dead.reduce((a, b) => (b.lastSeenAt > a.lastSeenAt ? b : a));
    const isOne = dead.length === 1;
    const headline = isOne
      ? `A worker of ${model} has died.`
      : `${dead.length} workers of ${model} have died.`;
    const seen = `${isOne ? "It" : "The latest"} was ${placeOf(last)}, last seen at ${formatClock(last.lastSeenAt)}.`;
    if (last.replaced) return alert("warn", headline, `${seen} Another has started since.`);
    return alert("bad", headline, seen);
  });
}

function unservedModels(fleet) {
  return fleet.models
    .filter(({ workers }) => workers === 0)
    .map((model) => {
      const headline = `No worker serves ${model.name}.`;
      if (requestsFor(model, fleet) > 0) return alert("bad", headline, "Requests are waiting for one.");
      return alert("warn", headline, "Its next request will wait for one.");
    });
}

function drains({ models }) {
  return models
    .filter(({ draining }) => draining > 0)
    .map(({ name, draining }) => {
      const headline = `${counted(draining, "worker")} of ${name} ${draining === 1 ? "is" : "are"} draining.`;
      return alert("warn", headline, "A draining worker finishes what it has, and takes nothing new.");
    });
}

function loadFaults({ workers }) {
  const errors = workers.filter(({ report }) => report.status.error);
  return [...Map.groupBy(errors, ({ model }) => model)].map(([model, [{ report }]]) =>
    alert("bad", `A worker cannot load ${model}.`, report.status.error),
  );
}

function queueFaults({ applicationQueues }) {
  return applicationQueues.flatMap((queue) => {
    if (queue.error) return alert("bad", `The queue ${queueName(queue)} cannot be read.`, queue.error);
    if (queue.workers > 0 || queue.backlog === 0) return [];
    return alert("bad", `No worker takes from ${queueName(queue)}.`, "Jobs are waiting in it.");
  });
}

function mixedWeights({ weights }) {
  return weights
    .filter(({ fingerprints }) => fingerprints.length > 1)
    .map(({ name, fingerprints }) =>
      alert("warn", `Workers serve different weights as ${name}.`, `They are ${fingerprints.join(", ")}.`),
    );
}

function retainedMemory({ workers }) {
  const bytes = sum(workers, ({ report }) => report.retainedBytes);
  return bytes > 0
    ? [alert("bad", "Jobs have left memory behind.", `It comes to ${formatBytes(bytes)}.`)]
    : [];
}

const CHECKS = [deaths, drains, loadFaults, unservedModels, queueFaults, mixedWeights, retainedMemory];

export function alerts(fleet) {
  return h(
    "div",
    { id: "alerts" },
    CHECKS.flatMap((check) => check(fleet)),
  );
}
