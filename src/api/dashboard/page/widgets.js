// The parts that several pages share.

import { explain } from "./api.js";
import { fill, h, paint } from "./dom.js";
import { capital, number } from "./format.js";
import { coalesced } from "./timing.js";

/** @import { Child } from "./dom.js" */
/** @import { Page } from "./types.js" */

const REST_MILLIS = 300;

/** @param {string} name */
export const clusterHref = (name) => `#/clusters/${encodeURIComponent(name)}`;

/**
 * @param {string} href
 * @param {string} text
 */
export const link = (href, text) => h("a", { href, "data-key": href }, text);

/**
 * @param {string} key Keeps the focus on it when it is drawn again.
 * @param {() => unknown} act
 * @param {Child[]} children
 */
export function button(key, act, ...children) {
  const element = h("button", { type: "button", "data-key": key }, ...children);
  element.addEventListener("click", act);
  return element;
}

/**
 * @param {string} label
 * @param {(text: string) => void} changed
 */
export function searchBox(label, changed) {
  const input = h("input", { type: "search", placeholder: label, "aria-label": label, "aria-keyshortcuts": "/" });
  input.spellcheck = false;
  input.addEventListener("input", () => changed(input.value));
  return input;
}

/**
 * @param {string[]} headings
 * @param {Child[][]} rows
 */
export function table(headings, rows) {
  const head = h("thead", {}, h("tr", {}, ...headings.map((heading) => h("th", { scope: "col" }, heading))));
  const body = h("tbody", {}, ...rows.map((cells) => h("tr", {}, ...cells.map((cell) => h("td", {}, cell)))));
  return h("div", { class: "scrolls" }, h("table", {}, head, body));
}

/**
 * Pairs with no value are left out.
 * @param {[string, Child][]} pairs
 */
export const facts = (pairs) =>
  h("dl", {}, ...pairs.map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value))));

/**
 * @param {Page<unknown>} page
 * @param {(offset: number) => void} turn
 */
export function pager({ total, offset, size, rows }, turn) {
  if (total <= size) return null;
  /** @type {(label: string, to: number) => HTMLElement} */
  const step = (label, to) => {
    const possible = to >= 0 && to < total;
    // A button that is truly disabled would drop the focus.
    return Object.assign(
      button(label, () => possible && turn(to), label),
      { ariaDisabled: String(!possible) },
    );
  };
  const place = h(
    "span",
    { class: "dim" },
    `${number(offset + 1)}–${number(offset + rows.length)} of ${number(total)}`,
  );
  return h("div", { class: "pager" }, place, step("Previous", offset - size), step("Next", offset + size));
}

/** Where a failure is told. It takes no room while empty. */
export const alertBox = () => h("p", { class: "notice bad", role: "alert" });

/**
 * Runs `work`, and tells in `box` if it fails.
 * @param {HTMLElement} box
 * @param {() => Promise<unknown>} work
 */
export async function attempt(box, work) {
  const fault = await work().then(() => "", explain);
  paint(box, fault, () => [capital(fault)]);
}

/**
 * A function that has `load` run soon.
 * @param {HTMLElement} box
 * @param {() => Promise<unknown>} load
 * @param {AbortSignal} signal
 */
export const loader = (box, load, signal) => coalesced(() => attempt(box, load), REST_MILLIS, signal);

/**
 * Text to be pasted elsewhere, with a button that copies it.
 * @param {string} text
 */
export function copyable(text) {
  const [code, outcome] = [h("code", {}, text), h("span", { class: "dim", role: "status" })];
  const copy = () =>
    navigator.clipboard.writeText(text).then(
      () => fill(outcome, "Copied"),
      () => {
        getSelection()?.selectAllChildren(code);
        fill(outcome, "Selected; copy it with the keyboard");
      },
    );
  return h(
    "div",
    { class: "copyable" },
    h("pre", {}, code),
    h("div", { class: "group" }, button("copy", copy, "Copy"), outcome),
  );
}
