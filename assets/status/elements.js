// The one way that the page makes elements, and the small pieces that its sections share.
import { formatBytes } from "./format.js";

const TONES = {
  ready: "good",
  completed: "good",
  loading: "busy",
  in_progress: "busy",
  restarting: "warn",
  expired: "warn",
  failed: "bad",
  unavailable: "bad",
};

function builder(namespace) {
  // A child that is a string becomes a text node, so no job's text is ever read as markup.
  return (tag, attributes, ...children) => {
    const node = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.append(...children);
    return node;
  };
}

export const html = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");

export const badge = (state) =>
  html("span", { class: `badge ${TONES[state] ?? ""}` }, state.replace("_", " "));
export const faint = (text) => html("span", { class: "faint" }, text);
export const fact = (name, value, ...rest) =>
  html("div", {}, html("dt", {}, name), html("dd", {}, value), ...rest);
export const retained = (bytes) => html("span", { class: bytes === 0 ? "good" : "bad" }, formatBytes(bytes));

export function bar(tag, used, size) {
  const node = html(tag, { class: "bar" });
  node.style.setProperty("--share", `${size ? (100 * used) / size : 0}%`);
  return node;
}

/** A column is its heading and a function from a row to a cell. The first `wordColumns` hold words. */
export function table(rows, wordColumns, columns) {
  if (rows.length === 0) return [];
  const cell = (tag, index, content) => html(tag, index < wordColumns ? { class: "words" } : {}, content);
  const head = Object.keys(columns).map((name, index) => cell("th", index, name));
  const cellsOf = (row) => Object.values(columns).map((read, index) => cell("td", index, read(row) ?? "–"));
  const body = rows.map((row) => html("tr", {}, ...cellsOf(row)));
  return [html("table", {}, html("thead", {}, html("tr", {}, ...head)), html("tbody", {}, ...body))];
}
