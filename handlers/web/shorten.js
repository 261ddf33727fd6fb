// Long lists show their first items, say how many more there are, and show those on request.

import { h, redraw } from "./dom.js";

/** How many items each list has been asked to show. @type {Map<string, number>} */
const asked = new Map();
const MOST_AT_ONCE = 200;

/**
 * @template T @param {string} id @param {T[]} items @param {number} first How many are shown at first.
 * @returns {[shown: T[], more: Child]}
 */
export function shorten(id, items, first) {
  const shown = items.slice(0, asked.get(id) ?? first);
  const rest = items.length - shown.length;
  const next = Math.min(rest, MOST_AT_ONCE);
  const onclick = (/** @type {{ target: HTMLElement }} */ { target }) => {
    asked.set(id, shown.length + next);
    // The button is about to go, and would take the focus with it.
    if (next === rest) /** @type {HTMLElement | null} */ (target.closest("[tabindex]"))?.focus({ preventScroll: true });
    redraw();
  };
  const text = next === rest ? `Show ${rest} more` : `Show ${next} of ${rest.toLocaleString("en")} more`;
  return [shown, rest > 0 && h("button.more", { type: "button", key: "more", onclick }, text)];
}

/** Names with commas between them. @param {string} id @param {string[]} all */
export function names(id, all) {
  const [shown, more] = shorten(id, all, 8);
  return [shown.join(", "), more];
}
