// Builds elements. A string only ever becomes a text node, so nothing that a site says can become markup.

/** @typedef {Node | string | false | null | undefined} Child */

/** What is invisible, or reorders the text around it. */
const DECEPTIVE = /(?![\n\t])[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu;

/** @param {string} text */
const plain = (text) => text.replaceAll("\r\n", "\n").replace(DECEPTIVE, (c) => `\\u{${c.charCodeAt(0).toString(16)}}`);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number | boolean | undefined>} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : plain(String(value)));
  }
  fill(element, ...children);
  return element;
}

/**
 * Replaces an element's children. The focus stays with whatever has the same `data-key`.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  const nodes = children.flatMap((child) => (child ? [typeof child === "string" ? plain(child) : child] : []));
  element.replaceChildren(...nodes);
  const successor = key && element.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}

/** @type {WeakMap<Element, string>} */
const painted = new WeakMap();
/** @type {Map<Element, () => void>} */
const postponed = new Map();
/** @type {Node | undefined} */
let pressed;

addEventListener("pointerdown", ({ button, target }) => {
  if (button === 0 && target instanceof Node) pressed = target;
});
for (const release of ["pointerup", "pointercancel", "blur"]) {
  addEventListener(release, () =>
    setTimeout(() => {
      pressed = undefined;
      for (const redraw of postponed.values()) redraw();
      postponed.clear();
    }),
  );
}

// A double click counts once. Its second click would repeat the first, undo it, or hit whatever has appeared since.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !(event.target instanceof Element && event.target.closest("button, a, .tree"))) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

/**
 * Fills an element only if `data` has changed, so that a refresh costs nobody their selection or their click.
 * @param {Element} element
 * @param {unknown} data
 * @param {() => Child[]} render
 */
export function paint(element, data, render) {
  // A button that is replaced between press and release is never clicked.
  if (pressed && element.contains(pressed)) return void postponed.set(element, () => paint(element, data, render));
  const signature = JSON.stringify(data);
  if (painted.get(element) === signature) return;
  painted.set(element, signature);
  fill(element, ...render());
}

/** @param {string} selector */
export function find(selector) {
  const element = document.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return element;
}
