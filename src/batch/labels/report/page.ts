// The page of --report. It has no script and loads nothing, and its own policy forbids both.
import { readFile } from "node:fs/promises";
import { count, percent, rowCount } from "../../table/wording.js";
import type { Evaluation } from "../evaluation.js";
import * as findings from "../findings.js";
import type { QuestionColumns } from "../label-columns.js";
import { confidenceChart, confusionChart, keptChart, MAX_CHART_LABELS, spreadChart } from "./charts.js";
import { html, Markup, REPORT_START } from "./html.js";

const STYLE = new URL("../../../../assets/report/style.css", import.meta.url);

export interface Report {
  /** The names of the inputs. */
  title: string;
  model: string | undefined;
  rows: number;
  failedRows: number;
  questions: QuestionColumns[];
}

const card = (title: string, caption: string, content: Markup, isWide = false) =>
  html`<section class="card${isWide && " wide"}"><h3>${title}</h3><p class="caption">${caption}</p>${content}</section>`;

const figure = (name: string, value: string, caption: string) =>
  html`<div class="card"><dt>${name}</dt><dd class="figure">${value}</dd><dd class="caption">${caption}</dd></div>`;

function figuresOf({ counts, set, evaluation, review, reviewRows }: QuestionColumns, rows: number): Markup {
  const matrix = evaluation?.scores.matrix;
  const examples = count(set.question.examples?.length ?? 0);
  return html`<dl class="figures">${[
    figure("Rows labelled", count(counts.total), `${count(set.labels.length)} labels, ${examples} examples`),
    matrix && matrix.rows > 0
      ? [
          figure("Accuracy", percent(matrix.accuracy), findings.intervalOf(evaluation)),
          figure("Gold rows", count(matrix.rows), `${count(matrix.rows - matrix.right)} answered wrongly`),
        ]
      : figure("Accuracy", "Not measured", "--gold measures it"),
    review && figure("To review", count(reviewRows), `${percent(reviewRows / rows)} of all rows`),
  ]}</dl>`;
}

function metricsCard(evaluation: Evaluation): Markup {
  const rows = findings
    .metricsRows(evaluation)
    .map((cells) => html`<tr>${cells.map((cell) => html`<td>${cell}</td>`)}</tr>`);
  return card(
    "Precision and recall",
    "Precision is how often a label is right when it is given. Recall is how many of its gold rows get it.",
    html`<table><tr><th>Label</th><th>Precision</th><th>Recall</th><th>Gold rows</th></tr>${rows}</table>`,
  );
}

function mistakesCard(evaluation: Evaluation): Markup {
  const { mistakes, column } = evaluation.scores;
  const items = mistakes.map(
    ({ id, text, label, gold, confidence }) => html`<li><blockquote dir="auto">${text}</blockquote>
      <p class="caption"><bdi>${id}</bdi>: answered <bdi class="wrong">${column.set.labels[label]}</bdi>
      at ${evaluation.calibrated(confidence).toFixed(3)}, and the gold is <bdi class="right">${column.set.labels[gold]}</bdi></p></li>`,
  );
  const caption =
    mistakes.length > 0
      ? "Check the gold first. Where it is right, sharpen the labels' descriptions or add a similar example."
      : "Every gold row was answered rightly.";
  return card("The surest mistakes", caption, html`<ol>${items}</ol>`);
}

function accuracyCards(evaluation: Evaluation): Markup[] {
  const labels = findings.metricsByLabel(evaluation).length;
  const some =
    labels > MAX_CHART_LABELS ? ` These are the ${MAX_CHART_LABELS} labels with the most mistakes.` : "";
  const dot = evaluation.threshold ? " The large dot is the threshold." : "";
  return [
    card(
      "Confusion matrix",
      `Each row shows what the model answered for one gold label.${some}`,
      confusionChart(evaluation),
      labels > 12,
    ),
    card(
      "Accuracy against the share of rows kept",
      `What setting the least sure rows aside would gain. The band is the interval.${dot}`,
      keptChart(evaluation),
    ),
  ];
}

function sectionOf(question: QuestionColumns, rows: number): Markup {
  const { counts, set, evaluation } = question;
  const { instructions } = set.question;
  const scored = evaluation?.scores.matrix.rows ? evaluation : undefined;
  const warnings = [
    ...findings.warningsOf(question),
    ...(evaluation ? findings.unscoredNotes(evaluation) : []),
  ];
  const some = counts.values.length > MAX_CHART_LABELS ? ` These are the ${MAX_CHART_LABELS} commonest.` : "";
  const confidence = scored
    ? findings.calibrationNote(scored)
    : "The model's own probability, which is not its accuracy.";
  return html`<article>
    <h2>${counts.name}</h2>
    ${typeof instructions === "string" && html`<p class="faint">${instructions}</p>`}
    ${figuresOf(question, rows)}
    ${findings.targetNote(question).map((note) => html`<p class="note">${note}</p>`)}
    ${warnings.map((warning) => html`<p class="note warning">${warning}</p>`)}
    <div class="cards">${[
      scored && accuracyCards(scored),
      counts.total > 0 && [
        card("The spread of labels", `Over all rows.${some}`, spreadChart(question)),
        card("The spread of confidence", confidence, confidenceChart(question)),
      ],
      scored && [metricsCard(scored), mistakesCard(scored)],
    ]}</div>
  </article>`;
}

export async function reportPage({ title, model, rows, failedRows, questions }: Report): Promise<string> {
  const failures = failedRows > 0 ? `${count(failedRows)} failed` : "none failed";
  return html`${new Markup(REPORT_START)}
<meta http-equiv="content-security-policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Labels for ${title}</title>
<style>${new Markup(await readFile(STYLE, "utf8"))}</style>
<body>
<h1>Labels for ${title}</h1>
<p class="faint">${rowCount(rows)}, ${failures}.${model && ` Answered by ${model}.`}</p>
${questions.map((question) => sectionOf(question, rows))}
</body>
</html>`.source;
}
