// Draws memory over time under its limit. An engine's chart has the KV pool's load along the bottom.
import { svg } from "./elements.js";
import { formatBytes, formatSeconds } from "./format.js";

const MARGIN = { left: 58, right: 2, top: 24, bottom: 24 };
const LOAD_HEIGHT = 36;
const LEAST_GRID_SPACING = 26;

/** Each point is `{ at, bytes, load }`, where load is the share of the KV pool in use, if there is one. */
export function memoryChart({ title, points, limit, limitBytes, now: apiNow, width, height }) {
  const { left, top } = MARGIN;
  const right = width - MARGIN.right;
  const bottom = height - MARGIN.bottom;
  const last = points.at(-1);
  // A worker's clock may run ahead of the API's.
  const now = Math.max(apiNow, last.at);
  const start = Math.min(points[0].at, now - 1000);
  const peakBytes = Math.max(...points.map((point) => point.bytes));
  const topBytes = Math.max(limitBytes, peakBytes, 1024);
  const x = (at) => left + ((right - left) * (at - start)) / (now - start);
  const y = (bytes) => bottom - ((bottom - top) * bytes) / topBytes;
  const trace = (yOf) => [...points, { ...last, at: now }].map((point) => `${x(point.at)},${yOf(point)}`);
  const filled = (line) => [`${x(points[0].at)},${bottom}`, ...line, `${right},${bottom}`].join(" ");
  const rule = (style, bytes) =>
    svg("line", { class: style, x1: left, x2: right, y1: y(bytes), y2: y(bytes) });
  const label = (style, anchor, atX, atY, text) =>
    svg("text", { class: style, "text-anchor": anchor, x: atX, y: atY }, text);

  const grid = [];
  const gridStep = 2 ** Math.ceil(Math.log2((topBytes * LEAST_GRID_SPACING) / (bottom - top)));
  for (let bytes = 0; bytes <= topBytes; bytes += gridStep) {
    grid.push(rule("grid", bytes), label("", "end", left - 8, y(bytes) + 4, formatBytes(bytes)));
  }
  const memory = trace((point) => y(point.bytes));
  const load = () => [
    svg("polygon", { class: "load", points: filled(trace((point) => bottom - LOAD_HEIGHT * point.load)) }),
    label("load-label", "middle", (left + right) / 2, height - 6, "■ KV pool in use"),
  ];
  // The label goes on whichever side of the line has more room.
  const peakLabelY = y(peakBytes) + (peakBytes > topBytes / 2 ? 17 : -7);
  const summary = `${title}: peak ${formatBytes(peakBytes)}`;
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": summary },
    ...grid,
    svg("polygon", { class: "area", points: filled(memory) }),
    ...(Number.isFinite(last.load) ? load() : []),
    svg("polyline", { class: "line", points: memory.join(" ") }),
    rule("ceiling", limitBytes),
    label("ceiling-label", "end", right, y(limitBytes) - 8, `${limit} ${formatBytes(limitBytes)}`),
    label("line-label", "end", right - 6, peakLabelY, summary),
    label("", "start", left, height - 6, `${formatSeconds((now - start) / 1000)} ago`),
    label("", "end", right, height - 6, "now"),
  );
}
