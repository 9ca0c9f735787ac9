// The first page: how the fleet is, and the tree.

import { appConcerns } from "./apps.js";
import { h, paint } from "./dom.js";
import { feed } from "./feed.js";
import { count, number } from "./format.js";
import { Outline } from "./outline.js";
import { probe } from "./probes.js";
import { STATES, stateBadge } from "./states.js";
import { coalesced } from "./timing.js";
import { Tree } from "./tree.js";
import { drawUpgradeNotice } from "./versions.js";
import { button, searchBox } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Filter } from "./outline.js" */
/** @import { State } from "./states.js" */
/** @import { Fleet } from "./types.js" */

const REDRAW_MILLIS = 200;

// These outlast the view, so that coming back from a cluster finds the tree as it was left.
const outline = new Outline();
const tree = new Tree(outline);
let scrolled = 0;

/**
 * @param {HTMLElement} main
 * @param {Fleet} fleet
 * @param {string} wanted What to search for, if the address names anything.
 * @param {AbortSignal} signal
 */
export function showFleet(main, fleet, wanted, signal) {
  if (wanted && wanted !== outline.search) outline.narrow(wanted, "all");
  const verdict = h("p", { class: "dim", role: "status" });
  const filters = h("div", { class: "chips", role: "group", "aria-label": "Show only" });
  const empty = h("p", { class: "empty" });
  const upgrade = h("section", { class: "concerns", id: "upgrading", "aria-label": "Upgrade" });
  let brokenApps = 0;

  const refresh = () => {
    outline.grow(feed);
    tree.update();
    drawUpgradeNotice(upgrade);
    const [total, { counts, filter, matching }] = [feed.clusters.size, outline];
    const summary = total > 0 ? summarise(total, counts.get("attention") ?? 0, brokenApps, matching) : "";
    paint(verdict, summary, () => [summary]);
    // A cluster that is only linked has no chip of its own, as "Online" must count every cluster that is.
    const states = /** @type {State[]} */ (Object.keys(STATES)).filter((state) => state !== "linked");
    /** @type {(it: Filter, label: Child) => Child} */
    const ifAny = (it, label) => (counts.has(it) || it === filter) && chip(it, label, counts.get(it) ?? 0);
    paint(filters, [filter, [...counts]], () => [
      chip("all", "All", total),
      ifAny("online", "Online"),
      ifAny("attention", "Needs attention"),
      ...states.map((state) => ifAny(state, stateBadge(state))),
    ]);
    const advice = advise(fleet, total, matching);
    paint(empty, advice, () => [advice]);
  };
  /** @type {(search: string, filter: Filter) => void} */
  const narrow = (search, filter) => {
    outline.narrow(search, filter);
    refresh();
    tree.toFirstMatch();
  };
  /** @type {(filter: Filter, label: Child, size: number) => HTMLElement} */
  const chip = (filter, label, size) => {
    const pressed = outline.filter === filter;
    const element = button(
      filter,
      () => narrow(outline.search, pressed ? "all" : filter),
      label,
      h("b", {}, number(size)),
    );
    element.ariaPressed = String(pressed);
    return element;
  };
  /** @type {(open: boolean) => () => void} */
  const setAll = (open) => () => {
    outline.setAll(open);
    tree.update();
  };

  const search = searchBox("Search names and labels", (text) => narrow(text, outline.filter));
  search.value = outline.search;
  search.addEventListener("keydown", (event) => {
    if (event.key !== "ArrowDown" && event.key !== "Enter") return;
    event.preventDefault();
    tree.element.focus();
  });
  const concerns = appConcerns((size) => {
    if (size === brokenApps) return;
    brokenApps = size;
    refresh();
  }, signal);
  main.append(
    h("div", { class: "title" }, h("h1", {}, "Fleet"), verdict),
    concerns,
    upgrade,
    h(
      "div",
      { class: "tools" },
      filters,
      h(
        "div",
        { class: "group" },
        search,
        button("open", setAll(true), "Unfold"),
        button("fold", setAll(false), "Fold"),
      ),
    ),
    h("section", { class: "card forest" }, heading(), tree.element, empty),
  );
  refresh();
  tree.element.scrollTop = scrolled;
  // The ring comes with the first key.
  tree.element.focus(/** @type {FocusOptions} */ ({ preventScroll: true, focusVisible: false }));
  signal.addEventListener("abort", () => (scrolled = tree.element.scrollTop));
  feed.addEventListener("change", coalesced(refresh, REDRAW_MILLIS, signal), { signal });
  probe(
    () => tree.inView(),
    () => tree.draw(),
    signal,
  );
}

const heading = () =>
  h(
    "div",
    { class: "row heading", "aria-hidden": "true" },
    h("div", {}, "Cluster"),
    h("div", { class: "state" }, "State"),
    h("div", { class: "figure since", title: "Since it last came online or went offline" }, "Up/down"),
    h("div", { class: "figure rtt" }, "Round trip"),
    h("div", { class: "version" }, "Kubernetes"),
    h("div", { class: "note" }, "Note"),
  );

/**
 * @param {number} total
 * @param {number} broken
 * @param {number} brokenApps
 * @param {number} matching
 */
function summarise(total, broken, brokenApps, matching) {
  const need = (/** @type {number} */ size) => `${size === 1 ? "needs" : "need"} attention`;
  const state = broken > 0 ? `, ${number(broken)} ${need(broken)}` : brokenApps > 0 ? "" : ", all is well";
  const apps = brokenApps > 0 ? `. ${count(brokenApps, "app")} ${need(brokenApps)}` : "";
  return `${count(total, "cluster")}${state}${matching < total ? `. Showing ${number(matching)}` : ""}${apps}`;
}

/**
 * @param {Fleet} fleet
 * @param {number} total
 * @param {number} matching
 */
function advise({ role }, total, matching) {
  if (total === 0) return feed.isLive ? "No cluster has the labels that you are limited to." : "Loading the fleet…";
  if (matching === 0) return "No cluster matches. Search by part of a name, or by a label such as city=oslo.";
  const isAlone = total === 1 && feed.clusters.has("root");
  return isAlone
    ? `No site has joined yet.${role === "admin" ? " “Join a site” gives the line to run on one." : ""}`
    : "";
}
