// Lists of rows. In a long one the rows are equally high, and only those in sight are in the document. Each list
// is one tab stop, and the arrow keys move inside it.

import { flush, h, redraw } from "./dom.js";

const SPARE_ROWS = 6;
const ROW_HEIGHT = 30;
const CONTROLS = "a, button";

/** @param {View | string} view */
function leaveTabOrder(view) {
  if (typeof view === "string") return;
  if (view.tag === "a" || view.tag === "button") view.props.tabindex = -1;
  view.children.forEach(leaveTabOrder);
}

/** @param {KeyboardEvent} event @param {number} rows @param {number} height */
function navigate(event, rows, height) {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  const box = /** @type {HTMLElement} */ (event.currentTarget);
  const target = /** @type {HTMLElement} */ (event.target);
  const row = /** @type {HTMLElement | null} */ (target.closest("[data-row]"));
  const first = Math.ceil(box.scrollTop / height);
  const at = row ? Number(row.dataset.row) : first - 1;
  const page = Math.floor(Math.min(box.clientHeight, innerHeight) / height) - 1;
  const sideways = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const moves = { ArrowDown: at + 1, ArrowUp: at - 1, PageDown: at + page, PageUp: at - page, Home: 0, End: rows };
  const wanted = /** @type {Record<string, number>} */ (moves)[event.key];
  if (sideways && row) {
    const controls = /** @type {HTMLElement[]} */ ([...row.querySelectorAll(CONTROLS)]);
    controls[controls.indexOf(target) + sideways]?.focus();
  } else if (wanted !== undefined) {
    const index = Math.max(0, Math.min(rows - 1, wanted));
    box.scrollTop = Math.max(Math.min(box.scrollTop, index * height), (index + 2) * height - box.clientHeight);
    flush();
    const next = box.querySelector(`[data-row="${index}"]`);
    /** @type {HTMLElement} */ (next?.querySelector(CONTROLS) ?? box).focus();
  } else return;
  event.preventDefault();
}

/**
 * @template T
 * @param {{ id: string, label: string, items: T[], row: (item: T) => View, head?: View, height?: number,
 *   style?: object, whole?: boolean, kind?: string }} list Each row needs a `key`. A list that is drawn `whole` may
 *   have rows of any height.
 */
export function windowed({ id, label, items, row, head, height = ROW_HEIGHT, style, whole, kind }) {
  const sight = whole ? items.length : Math.ceil(innerHeight / height);
  const scrolled = Math.floor((document.getElementById(id)?.scrollTop ?? 0) / height);
  const first = Math.max(0, Math.min(scrolled, items.length - sight) - SPARE_ROWS);
  const rows = items.slice(first, first + sight + 2 * SPARE_ROWS).map((item, offset) => {
    const view = row(item);
    leaveTabOrder(view);
    const index = first + offset;
    Object.assign(view.props, { role: "row", "data-row": index, "aria-rowindex": index + (head ? 2 : 1) });
    return view;
  });
  const onkeydown = (/** @type {KeyboardEvent} */ event) => navigate(event, items.length, height);
  const aria = { role: "table", tabindex: 0, "aria-label": label, "aria-rowcount": items.length + (head ? 1 : 0) };
  const props = { id, key: id, ...aria, style: { "--row": `${height}px`, ...style }, onscroll: redraw, onkeydown };
  // The rows that are not in the document still take their space, so that the scroll bar is right.
  const space = { height: `${items.length * height}px`, "padding-top": `${first * height}px` };
  return h(
    `.windowed.${whole ? "whole" : "scrolled"}`,
    { ...props, class: kind },
    head,
    h(".rows", { role: "rowgroup", style: whole ? {} : space }, rows),
  );
}

addEventListener("resize", redraw);
