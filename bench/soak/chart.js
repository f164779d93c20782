// Draws memory against jobs as an SVG that reads on a light or a dark page.
import { MIB } from "./verdict.js";

const WIDTH = 880;
const HEIGHT = 400;
const PLOT = { left: 64, right: 650, top: 72, bottom: 352 };
const POINTS = 200;
const LABEL_HEIGHT = 34;

const STYLE = `
text { font: 13px system-ui, sans-serif; fill: #57606a }
.title { font-size: 17px; font-weight: 600; fill: #1f2328 }
.name { font-weight: 600 }
.page { fill: #fff }
.grid { stroke: #8c959f; stroke-opacity: .3 }
polyline { fill: none; stroke-width: 2; stroke-linejoin: round }
@media (prefers-color-scheme: dark) { text { fill: #9198a1 } .title { fill: #f0f6fc } .page { fill: #0d1117 } }`;

const round = (value) => Math.round(value * 10) / 10;
const count = (value) => Math.round(value).toLocaleString("en");
const escaped = (text) => text.replace(/[&<>]/g, (mark) => `&#${mark.charCodeAt(0)};`);

function ticksTo(most) {
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((each) => most / each <= 6);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, index) => index * step);
}

/** Each drawn point is the highest of the samples that it stands for, so thinning hides no peak. */
function thinned(points) {
  const size = Math.ceil(points.length / POINTS);
  return points.flatMap(([job], index) =>
    index % size ? [] : [[job, Math.max(...points.slice(index, index + size).map(([, bytes]) => bytes))]],
  );
}

/** A line is `{ name, note, color, points }`, and a point is `[job, bytes]`. */
export function chartOf({ title, subtitle, jobs, lines }) {
  const { left, right, top, bottom } = PLOT;
  const drawn = lines.map((line) => ({ ...line, points: thinned(line.points) }));
  const levels = ticksTo(Math.max(...drawn.flatMap((line) => line.points.map(([, bytes]) => bytes))) / MIB);
  const x = (job) => round(left + ((right - left) * job) / jobs);
  const y = (bytes) => round(bottom - ((bottom - top) * bytes) / MIB / levels.at(-1));
  const label = (atX, atY, text, more = "") => `<text x="${atX}" y="${atY}" ${more}>${escaped(text)}</text>`;

  const parts = [label(16, 28, title, 'class="title"'), label(16, 48, subtitle)];
  for (const level of levels) {
    parts.push(`<path class="grid" d="M${left} ${y(level * MIB)}H${right}"/>`);
    parts.push(label(left - 8, y(level * MIB) + 4, count(level), 'text-anchor="end"'));
  }
  for (const job of ticksTo(jobs).filter((each) => each <= jobs)) {
    parts.push(label(x(job), bottom + 18, count(job), 'text-anchor="middle"'));
  }
  parts.push(label((left + right) / 2, bottom + 38, "jobs", 'text-anchor="middle"'));

  // From the lowest line up, each label is pushed clear of the one below it.
  let floor = bottom + LABEL_HEIGHT;
  for (const { name, note, color, points } of drawn.toSorted(
    (a, b) => a.points.at(-1)[1] - b.points.at(-1)[1],
  )) {
    floor = round(Math.min(y(points.at(-1)[1]), floor - LABEL_HEIGHT));
    const path = points.map(([job, bytes]) => `${x(job)},${y(bytes)}`).join(" ");
    parts.push(`<polyline stroke="${color}" points="${path}"/>`);
    parts.push(
      label(right + 10, floor, name, `class="name" style="fill:${color}"`),
      label(right + 10, floor + 15, note),
    );
  }
  return `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${HEIGHT}" role="img">
<title>${escaped(title)}</title>
<style>${STYLE}</style>
<rect class="page" width="${WIDTH}" height="${HEIGHT}" rx="8"/>
${parts.join("\n")}
</svg>
`;
}
