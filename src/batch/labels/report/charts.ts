// The report's charts. Observable Plot draws them here as SVG, so the page needs no script.
import * as Plot from "@observablehq/plot";
import { parseHTML } from "linkedom";
import { count, countAndShare } from "../../table/wording.js";
import type { Evaluation } from "../evaluation.js";
import { exactPercent, metricsByLabel } from "../findings.js";
import type { QuestionColumns } from "../label-columns.js";
import { wilsonInterval } from "../stats/binomial.js";
import { html, Markup } from "./html.js";

/** A chart with more labels has those that matter most. */
export const MAX_CHART_LABELS = 30;

/** Charts are drawn this wide, and stretch or shrink with their card. */
const WIDTH = 400;
const FONT_SIZE = 12;
const ROW_HEIGHT = 26;
const MAX_LABEL_EMS = 11;
const [GOOD, BAD, WARN, INK, CARD] = ["good", "bad", "warn", "ink", "card"].map((name) => `var(--${name})`);

function draw(ariaLabel: string, options: Plot.PlotOptions): Markup {
  const { document } = parseHTML("<html></html>");
  const { width = WIDTH } = options;
  const svg = Plot.plot({ document, ariaLabel, width, ...options });
  // Under its least width a chart scrolls instead of shrinking, so that a phone can read it.
  const limits = `min-width: ${0.75 * width}px; max-width: ${1.3 * width}px`;
  svg.setAttribute("style", `font-size: ${FONT_SIZE}px; ${limits}`);
  return html`<div class="chart">${new Markup(svg.outerHTML)}</div>`;
}

/** An axis of labels, whose values are indexes, since Plot would take "01" and "1" for numbers. */
function labelAxis(labels: string[]) {
  const ems = Math.min(MAX_LABEL_EMS, 0.62 * Math.max(...labels.map(({ length }) => length)));
  const tickFormat = (at: number) => labels[at]?.replace(/\s+/g, " ");
  return {
    margin: FONT_SIZE * ems + 16,
    domain: [...labels.keys()],
    ticks: {
      tickFormat,
      tickSize: 0,
      textOverflow: "ellipsis-middle",
      lineWidth: MAX_LABEL_EMS - 1,
    } as const,
  };
}

export function spreadChart({ counts, set }: QuestionColumns): Markup {
  const unused =
    set.labels.length <= MAX_CHART_LABELS ? set.labels.filter((label) => !counts.has(label)) : [];
  const shown = [...counts.values.slice(0, MAX_CHART_LABELS), ...unused.map((label) => [label, 0] as const)];
  const rows = shown.map(([, rows]) => rows);
  const { margin, domain, ticks } = labelAxis(shown.map(([label]) => label));
  const text = (each: number) => countAndShare(each, counts.total);
  return draw("Rows for each label", {
    height: ROW_HEIGHT * rows.length + 8,
    margin: 4,
    marginLeft: margin,
    marginRight: 0.62 * FONT_SIZE * text(counts.total).length,
    x: { axis: null },
    y: { domain },
    marks: [
      Plot.axisY(ticks),
      Plot.barX(rows, { x: rows, y: domain, fill: GOOD, inset: 1, insetLeft: 0 }),
      Plot.text(rows, { x: rows, y: domain, text, textAnchor: "start", dx: 5 }),
    ],
  });
}

export function confidenceChart({ confidences }: QuestionColumns): Markup {
  const edge = (at: number) => at / confidences.length;
  return draw("Rows by their confidence", {
    height: 220,
    marginTop: 28,
    marginBottom: 40,
    x: { label: "Confidence", domain: [0, 1] },
    y: { label: "Rows", grid: true, ticks: Math.min(5, Math.max(...confidences)), tickFormat: "~s" },
    marks: [
      Plot.rectY(confidences, {
        x1: (_, at) => edge(at),
        x2: (_, at) => edge(at + 1),
        y: confidences,
        fill: GOOD,
        insetLeft: 1,
      }),
      Plot.ruleY([0]),
    ],
  });
}

export function confusionChart(evaluation: Evaluation): Markup {
  const { matrix } = evaluation.scores;
  const all = metricsByLabel(evaluation);
  const mistakesOf = ({ index, support, predicted }: (typeof all)[number]) =>
    support + predicted - 2 * matrix.rowsAt(index, index);
  const worst = all.toSorted((a, b) => mistakesOf(b) - mistakesOf(a)).slice(0, MAX_CHART_LABELS);
  const shown = all.filter((each) => worst.includes(each));
  const cells = shown.flatMap((gold, y) =>
    shown.map((answer, x) => {
      const rows = matrix.rowsAt(gold.index, answer.index);
      return { x, y, rows, opacity: rows > 0 ? 0.15 + (0.85 * rows) / gold.support : 0.04 };
    }),
  );
  const { margin, domain, ticks } = labelAxis(shown.map(({ label }) => label));
  const [marginLeft, marginBottom] = [margin + 20, 0.71 * margin + 30];
  const leastSide = Math.max(ROW_HEIGHT, 0.62 * FONT_SIZE * count(matrix.rows).length);
  const side = Math.max(leastSide, (WIDTH - marginLeft) / shown.length);
  return draw("Confusion matrix", {
    width: marginLeft + side * shown.length,
    height: marginBottom + Math.min(side, 44) * shown.length,
    margin: 0,
    marginLeft,
    marginBottom,
    padding: 0.06,
    x: { domain },
    y: { domain },
    opacity: { type: "identity" },
    marks: [
      Plot.axisX({ ...ticks, tickRotate: -45, label: "Answer" }),
      Plot.axisY({ ...ticks, label: "Gold" }),
      Plot.cell(cells, {
        x: "x",
        y: "y",
        rx: 3,
        fill: ({ x, y, rows }) => (rows === 0 ? INK : x === y ? GOOD : BAD),
        fillOpacity: "opacity",
      }),
      Plot.text(
        cells.filter(({ rows }) => rows > 0),
        { x: "x", y: "y", text: "rows", fill: ({ opacity }) => (opacity > 0.65 ? CARD : INK) },
      ),
    ],
  });
}

export function keptChart({ histogram, scores, target, threshold }: Evaluation): Markup {
  const points = histogram.cumulative.map(({ confidence, rows, right }) => {
    const [low, high] = wilsonInterval(right, rows);
    return { confidence, kept: rows / scores.matrix.rows, accuracy: right / rows, low, high };
  });
  const chosen = points.filter(({ confidence }) => confidence === threshold?.confidence);
  const targets = target === undefined ? [] : [target];
  // The interval of the first few rows is too wide to set the scale.
  const lowest = Math.min(...points.map(({ accuracy }) => accuracy), points.at(-1)?.low ?? 0, ...targets);
  const floor = Math.max(0, Math.floor(10 * (lowest - 0.02)) / 10);
  const place = { x: "kept", y: "accuracy" };
  return draw("Accuracy against the share of rows kept", {
    height: 280,
    marginTop: 28,
    marginLeft: 44,
    marginBottom: 40,
    x: { label: "Share of gold rows kept, surest first", domain: [0, 1], ticks: 5, tickFormat: "%" },
    y: { label: "Accuracy", domain: [floor, 1], clamp: true, grid: true, ticks: 5, tickFormat: ".0%" },
    marks: [
      Plot.areaY(points, { x: "kept", y1: "low", y2: "high", fill: GOOD, fillOpacity: 0.15 }),
      Plot.ruleY(targets, { stroke: WARN, strokeDasharray: "4 3" }),
      Plot.text(targets, {
        y: targets,
        text: (each) => `Target ${exactPercent(each)}`,
        frameAnchor: "left",
        dx: 4,
        dy: 10,
        fill: WARN,
      }),
      Plot.line(points, { ...place, stroke: GOOD, strokeWidth: 2 }),
      Plot.dot(points.slice(-1), { ...place, fill: GOOD }),
      Plot.dot(chosen, { ...place, r: 5, fill: WARN, stroke: CARD }),
    ],
  });
}
