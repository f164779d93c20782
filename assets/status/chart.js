// Draws memory over time under its ceiling, with the KV pool's load along the bottom.
import { formatBytes, formatSeconds, svg } from "./format.js";

const WIDTH = 800;
const HEIGHT = 240;
const PLOT = { left: 58, right: WIDTH - 2, top: 24, bottom: HEIGHT - 24 };
const LOAD_HEIGHT = 44;

function gridStep(bytes) {
  return 2 ** Math.ceil(Math.log2(bytes / 5));
}

/** Each point is `{ at, bytes, load }`, where load is the share of the KV pool in use. */
export function memoryChart({ title, points, ceilingBytes, now }) {
  const { left, right, top, bottom } = PLOT;
  const last = points.at(-1);
  const start = Math.min(points[0].at, now - 1000);
  const peakBytes = Math.max(...points.map((point) => point.bytes));
  const topBytes = Math.max(ceilingBytes, peakBytes, 1024);
  const x = (at) => left + ((right - left) * (at - start)) / (now - start);
  const y = (bytes) => bottom - ((bottom - top) * bytes) / topBytes;
  const trace = (height) =>
    [...points, { ...last, at: now }].map((point) => `${x(point.at)},${height(point)}`);
  const filled = (line) => [`${x(points[0].at)},${bottom}`, ...line, `${right},${bottom}`].join(" ");
  const rule = (style, bytes) =>
    svg("line", { class: style, x1: left, x2: right, y1: y(bytes), y2: y(bytes) });
  const label = (style, anchor, atX, atY, text) =>
    svg("text", { class: style, "text-anchor": anchor, x: atX, y: atY }, text);

  const grid = [];
  for (let bytes = 0; bytes <= topBytes; bytes += gridStep(topBytes)) {
    grid.push(rule("grid", bytes), label("", "end", left - 8, y(bytes) + 4, formatBytes(bytes)));
  }
  const memory = trace((point) => y(point.bytes));
  const load = trace((point) => bottom - LOAD_HEIGHT * point.load);
  const summary = `${title}: peak ${formatBytes(peakBytes)}`;
  return svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": summary },
    ...grid,
    svg("polygon", { class: "area", points: filled(memory) }),
    svg("polygon", { class: "load", points: filled(load) }),
    svg("polyline", { class: "line", points: memory.join(" ") }),
    rule("ceiling", ceilingBytes),
    label("ceiling-label", "end", right, y(ceilingBytes) - 8, `ceiling ${formatBytes(ceilingBytes)}`),
    label("line-label", "end", right - 6, Math.min(y(peakBytes) + 17, bottom - 6), summary),
    label("", "start", left, HEIGHT - 6, `${formatSeconds((now - start) / 1000)} ago`),
    label("load-label", "middle", (left + right) / 2, HEIGHT - 6, "■ KV pool in use"),
    label("", "end", right, HEIGHT - 6, "now"),
  );
}
