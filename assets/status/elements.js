// The small pieces that the sections share. Preact makes a text node of every string, so no user's text is read as markup.
import { formatBytes, inWords, listed } from "./format.js";
import { h } from "./preact.js";

/** Of the states of workers, jobs and batches. Any other is grey. */
const TONES = {
  ready: "good",
  completed: "good",
  loading: "busy",
  in_progress: "busy",
  draining: "warn",
  restarting: "warn",
  expired: "warn",
  failed: "bad",
  unavailable: "bad",
};

export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);
export const stateBadge = (state, text = inWords(state)) => badge(text, TONES[state]);
export const faint = (text) => h("span", { class: "faint" }, text);
export const about = (...parts) => h("p", { class: "faint" }, listed(...parts));
export const empty = (text) => h("p", { class: "empty" }, text);
export const errorOf = ({ code, message }) => h("p", { class: "error" }, h("code", {}, code), " ", message);
export const fact = (name, value, more) => h("div", {}, h("dt", {}, name), h("dd", {}, value), more);
export const retained = (bytes) => h("span", { class: bytes === 0 ? "good" : "bad" }, formatBytes(bytes));

/** The figures always stand beside a bar, so a screen reader needs nothing from it. */
export function bar(tag, used, size) {
  return h(tag, {
    class: "bar",
    "aria-hidden": true,
    style: { "--share": `${size ? (100 * used) / size : 0}%` },
  });
}

/** The cells of a line that opens. The note is cut to fit, so what the line opens to must have it whole. */
export function row({ name, badge, note, figure }) {
  return [
    h("code", {}, name),
    badge,
    h("span", { class: "faint note" }, note),
    h("span", { class: "figure" }, figure),
  ];
}
