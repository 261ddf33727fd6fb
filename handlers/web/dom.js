// Draws the page. A view describes elements, and is patched into the document instead of replacing it, so that an
// update keeps the focus, the scroll position and the selection. Strings only become text or attribute values.

/**
 * @param {string} selector A tag and its classes, such as `span.badge.bad`. The tag is `div` if it is left out.
 * @param {Props | Child} [first] The first child, or else attributes, `on…` handlers, `style` as an object, and `key`.
 * @param {Child[]} rest
 * @returns {View}
 */
export function h(selector, first, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const isProps = first?.constructor === Object && !Object.hasOwn(/** @type {object} */ (first), "tag");
  const props = isProps ? /** @type {Props} */ (first) : {};
  const all = /** @type {unknown[]} */ ([!isProps && first, rest]).flat(Infinity);
  const children = all.flatMap((child) => (typeof child === "number" ? String(child) : child || []));
  const className = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { tag: tag || "div", props: { ...props, class: className }, children: /** @type {View[]} */ (children) };
}

/** An element with a child for each item. @template T @param {string} selector @param {T[]} items @param {(item: T) => Child} draw */
export const each = (selector, items, draw) => h(selector, items.map(draw));

/** @type {WeakMap<Node, View>} */
const drawn = new WeakMap();

/** An element is used again for a view with the same tag and key. @param {View | string | undefined} view */
const identity = (view) => (typeof view === "object" ? `${view.tag}:${view.props.key ?? ""}` : "");

/** @param {Element} parent @param {(View | string)[]} views */
function patchChildren(parent, views) {
  const spare = Map.groupBy([...parent.childNodes], (node) => identity(drawn.get(node)));
  const kept = views.map((view) => spare.get(identity(view))?.shift());
  // Moving an element takes its focus away. Once the others are removed, those that stay need not move.
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  views.forEach((view, index) => {
    const node = kept[index] ?? (typeof view === "string" ? new Text() : document.createElement(view.tag));
    if (typeof view !== "string") patchElement(/** @type {HTMLElement} */ (node), view);
    else if (node.nodeValue !== view) node.nodeValue = view;
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  });
}

/** @param {HTMLElement} element @param {View} view */
function patchElement(element, view) {
  const before = drawn.get(element)?.props ?? {};
  drawn.set(element, view);
  for (const name in { ...before, ...view.props }) {
    const value = view.props[name];
    if (name === "key" || name === "value" || value === before[name]) continue;
    if (name.startsWith("on")) Reflect.set(element, name, value ?? null);
    else if (name === "style") {
      // The content security policy forbids setting the style attribute, but allows setting each property.
      element.removeAttribute(name);
      for (const [property, text] of Object.entries(value ?? {})) element.style.setProperty(property, text);
    } else if (value == null) element.removeAttribute(name);
    else element.setAttribute(name, String(value));
  }
  patchChildren(element, view.children);
  // The value is set last, because a slider's bounds and a select's options limit it.
  if ("value" in view.props && Reflect.get(element, "value") !== String(view.props.value)) {
    Reflect.set(element, "value", view.props.value);
  }
}

let drawNow = () => {};
let frame = 0;

/** @param {Element} root @param {() => Child} describe */
export function mount(root, describe) {
  drawNow = () => patchChildren(root, h("", describe()).children);
  drawNow();
}

/** Draws before the next frame, once however often it is asked. */
export function redraw() {
  frame ||= requestAnimationFrame(flush);
}

/** Draws at once, for a caller that needs the elements. */
export function flush() {
  cancelAnimationFrame(frame);
  frame = 0;
  drawNow();
}

/** Computes once for each answer, not for each frame. @type {<K extends object, V>(compute: (key: K) => V) => (key: K) => V} */
export function memo(compute) {
  const known = new WeakMap();
  return (key) => known.get(key) ?? known.set(key, compute(key)).get(key);
}
