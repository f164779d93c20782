// One quantity over time, under its limit. Only the plot is stretched, so the labels keep their size on any screen.
import { formatSeconds } from "./format.js";
import { h } from "./preact.js";

/** The plot is this many units wide and high, which makes a coordinate a percentage. */
const SIDE = 100;

/** A point is `[atMs, value]`. A band is a low chart that goes beneath another. */
export function chart({ title, points, now: apiNow, limit, limitName, format, formatTick = format, isBand }) {
  const [lastAt, lastValue] = points.at(-1);
  // A worker's clock may run ahead of the API's.
  const now = Math.max(apiNow, lastAt);
  const start = Math.min(points[0][0], now - 1000);
  const peak = Math.max(...points.map(([, value]) => value));
  const x = (at) => (SIDE * (at - start)) / (now - start);
  const y = (value) => SIDE - (SIDE * value) / Math.max(limit, peak, 1);
  const line = [...points, [now, lastValue]].map(([at, value]) => `${x(at)},${y(value)}`).join(" ");
  const tick = (value) => h("span", { class: "tick", style: { top: `${y(value)}%` } }, formatTick(value));
  return h(
    "figure",
    { class: isBand ? "chart band" : "chart" },
    h(
      "figcaption",
      {},
      h("span", { class: "peak" }, `${title}: peak ${format(peak)}`),
      " ",
      h("span", { class: "warn" }, `${limitName} ${format(limit)}`),
    ),
    h(
      "div",
      { class: "plot", "aria-hidden": true },
      (isBand ? [0, limit] : [0, limit / 2, limit]).map(tick),
      h(
        "svg",
        { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none" },
        h("polygon", { class: "area", points: `${x(points[0][0])},${SIDE} ${line} ${SIDE},${SIDE}` }),
        h("line", { class: "limit", x1: 0, x2: SIDE, y1: y(limit), y2: y(limit) }),
        h("polyline", { class: "line", points: line }),
      ),
    ),
    h(
      "div",
      { class: "times", "aria-hidden": true },
      h("span", {}, `${formatSeconds((now - start) / 1000)} ago`),
      h("span", {}, "now"),
    ),
  );
}
