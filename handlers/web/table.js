// Tables. Where the columns do not fit, each row becomes a card, with its cells in the same order.

import { h } from "./dom.js";
import { route } from "./route.js";
import { shorten } from "./shorten.js";
import { windowed } from "./windowed.js";

/** Up to this many rows are all drawn, and their text wraps. More are drawn one line high, as they are scrolled to. */
const MOST_WRAPPED = 100;
const FIRST_CARDS = 25;
/** These two are as in views.css. */
const PANEL_PIXELS = 394;
const PANEL_BESIDE_FROM = 1001;
const MINOR_PIXELS = 110;
/** `least` leaves room for names of this length. Longer ones need more. */
const [USUAL_NAME, CHARACTER_PIXELS] = [22, 7.5];

/** The width of the view, which the side panel takes from. */
export function room() {
  const hasPanel = (route.params.why || route.params.about) && innerWidth >= PANEL_BESIDE_FROM;
  return innerWidth - (hasPanel ? PANEL_PIXELS : 0);
}

/** A column's width in a grid. Names and versions are never cut, and sentences take what is left. */
const WIDTHS = { text: "minmax(180px, 1fr)", name: "auto", state: "auto", fact: "auto", minor: "auto" };

/**
 * @template T
 * @param {{ id: string, label: string, items: T[], key: (item: T) => string | number, columns: (Column<T> | false)[],
 *   least?: number, empty?: string, selected?: T }} table `least` is the room that all but the minor columns need.
 */
export function table({ id, label, items, key, columns, least = 800, empty, selected }) {
  if (!items.length) return h("p.empty", empty);
  const all = columns.filter((column) => column !== false);
  const minor = all.filter(([, kind]) => kind === "minor");
  const longest = items.reduce((most, item) => Math.max(most, String(key(item)).length), USUAL_NAME);
  const spare = room() - least - (longest - USUAL_NAME) * CHARACTER_PIXELS;
  const asCards = spare < 0;
  const shown = asCards || spare >= minor.length * MINOR_PIXELS ? all : all.filter((c) => !minor.includes(c));
  const titles = shown.map(([title]) => h("", { role: "columnheader" }, title));
  const row = (/** @type {T} */ item) => {
    const cells = shown.map(([title, kind, cell]) =>
      h(`.cell.is-${kind}`, { key: title, role: "cell", "data-title": title }, cell(item)),
    );
    return h(".row", { key: key(item), class: item === selected && "selected" }, cells);
  };
  const [drawn, more] = asCards ? shorten(`${route.path} ${id}`, items, FIRST_CARDS) : [items];
  const list = windowed({
    id,
    label,
    items: drawn,
    row,
    head: h(".row.head.muted", { role: "row" }, titles),
    whole: asCards || items.length <= MOST_WRAPPED,
    kind: asCards ? "cards" : "columned",
    style: { "--columns": shown.map(([, kind]) => WIDTHS[kind]).join(" ") },
  });
  return [list, more];
}
