// The page's layout. The first screen has the alerts, the models and four answers, and each leads to a section below.
import { alerts, outOfDate } from "./alerts.js";
import { answers } from "./answers.js";
import { batches } from "./batches.js";
import { badge, faint } from "./elements.js";
import { engines, processes } from "./engines.js";
import { failures } from "./failures.js";
import { formatWindow } from "./format.js";
import { recentJobs, unfinishedJobs } from "./jobs.js";
import { models } from "./models.js";
import { h } from "./preact.js";
import { queues, usage } from "./tables.js";

function section(id, heading, ...content) {
  const headingId = `${id}-heading`;
  return h("section", { id, "aria-labelledby": headingId }, h("h2", { id: headingId }, heading), ...content);
}

function connection(reading, fault) {
  if (fault) return badge("out of date", "bad");
  return reading ? badge("live", "good") : badge("connecting");
}

/** A server with no keys has only the default owner, who needs no naming. */
function viewer({ owner }) {
  return owner !== "default" && faint(owner ? `Owner: ${owner}` : "All owners");
}

function header(reading, fault) {
  return h(
    "header",
    {},
    h("img", { src: "status/icon.svg", alt: "", width: 28, height: 28 }),
    h("h1", {}, "Plateau"),
    h("p", { id: "connection", role: "status" }, connection(reading, fault)),
    reading && viewer(reading.overview),
    h("nav", {}, h("a", { href: "docs" }, "API"), h("a", { href: "metrics" }, "Metrics")),
  );
}

function main({ fleet, overview }, fault) {
  const now = fleet.at;
  return h(
    "main",
    { class: fault && "stale" },
    alerts(fleet),
    models(fleet),
    answers(fleet, overview),
    section("batches", "Batches", batches(overview, now)),
    section(
      "failures",
      `Failures in ${formatWindow(overview.failureWindowSeconds)}`,
      failures(overview, now),
    ),
    section("jobs", "Recent jobs", recentJobs(overview, now)),
    section("backlog", "Backlog", queues(fleet), unfinishedJobs(overview, now)),
    section("engines", "Engines", engines(fleet)),
    section("processes", "Other processes", processes(fleet)),
    section("usage", "Usage today", usage(overview)),
  );
}

/** With a `fault`, `reading` is the last one that came, if any did. */
export function page(reading, fault) {
  return [
    header(reading, fault),
    fault && outOfDate(fault, reading?.fleet.at),
    reading && main(reading, fault),
  ];
}
