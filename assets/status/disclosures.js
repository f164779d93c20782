// A list of rows that open. A row that someone is using stays, even when the server no longer lists it.
import { empty } from "./elements.js";
import { Component, createRef, h } from "./preact.js";

/** Open, pressed, or holding the keyboard's focus. */
const IN_USE = ":is([open], :focus-within)";

/** The ids of the rows in use, in the lists under `selector`. */
export function idsInUse(selector) {
  return [...document.querySelectorAll(`:is(${selector}) details${IN_USE}`)].map((row) => row.dataset.id);
}

class Disclosures extends Component {
  #list = createRef();
  /** The items of the last redraw, by id. */
  #shown = new Map();

  render({ items, unlisted, idOf, summary, details, whenNone }) {
    const byId = (some) => new Map(some.map((item) => [idOf(item), item]));
    const listed = byId(items);
    const current = byId([...unlisted, ...items]);
    const inUse = [...(this.#list.current?.querySelectorAll(`:scope > details${IN_USE}`) ?? [])];
    const kept = inUse.map((row) => row.dataset.id).filter((id) => !listed.has(id));
    this.#shown = new Map([...listed, ...kept.map((id) => [id, current.get(id) ?? this.#shown.get(id)])]);
    const notice = h("p", { class: "faint" }, "This is no longer listed, and is shown as it last was.");
    const rows = [...this.#shown].map(([id, item]) =>
      h(
        "details",
        { key: id, "data-id": id },
        h("summary", {}, h("span", { class: "row" }, summary(item))),
        h("div", { class: "opened" }, !current.has(id) && notice, details(item)),
      ),
    );
    return h("div", { class: "card", ref: this.#list }, rows.length > 0 ? rows : empty(whenNone));
  }
}

/**
 * `summary` and `details` draw an item's line, and what the line opens to. `unlisted` has the present state of items
 * that may have left the list.
 */
export function disclosures(items, { idOf = ({ id }) => id, unlisted = [], ...drawing }) {
  return h(Disclosures, { items, idOf, unlisted, ...drawing });
}
