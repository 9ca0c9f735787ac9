// The tree on screen. Only the rows in view exist as elements, and the keyboard moves a cursor among all of them.

import { h, paint } from "./dom.js";
import { age, capital, count, number } from "./format.js";
import { roundTripOf } from "./probes.js";
import { badge, maintenanceOf, marks, stateBadge, trouble } from "./states.js";
import { clusterHref } from "./widgets.js";

/** @import { Outline, Row } from "./outline.js" */

const SPARE_ROWS = 4;
/** Names that share a start mostly differ in their last characters, so a long one is shortened before these. */
const KEPT_END = 10;

export class Tree {
  #sheet = h("div", { class: "sheet", role: "none" });
  element = h("div", { class: "tree", role: "tree", tabindex: 0, "aria-label": "Clusters" }, this.#sheet);
  /** @type {Row[]} */
  #rows = [];
  /** @type {Map<string, HTMLElement>} */
  #drawn = new Map();
  #cursor = 0;
  /** From tree.css, where it depends on the page's width. */
  #rowPixels = 36;
  #outline;

  /** @param {Outline} outline */
  constructor(outline) {
    this.#outline = outline;
    this.element.addEventListener("scroll", () => this.draw());
    this.element.addEventListener("keydown", (event) => this.#press(event));
    this.element.addEventListener("click", (event) => this.#click(event));
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  /** Takes the outline's rows anew. The cursor stays with its cluster. */
  update() {
    const name = this.#rows[this.#cursor]?.branch.cluster.name;
    this.#rows = this.#outline.rows();
    this.#cursor = Math.max(
      0,
      this.#rows.findIndex((row) => row.branch.cluster.name === name),
    );
    const depth = this.#rows.reduce((deepest, row) => Math.max(deepest, row.guides.length), 1);
    this.#sheet.style.setProperty("--depth", String(depth));
    this.#sheet.style.setProperty("--rows", String(this.#rows.length));
    this.draw();
  }

  toFirstMatch() {
    this.element.scrollTop = 0;
    const exact = this.#rows.findIndex((row) => row.branch.cluster.name === this.#outline.search.trim());
    this.#move(exact >= 0 ? exact : this.#rows.findIndex((row) => row.branch.matches));
  }

  inView() {
    return this.#rows.slice(...this.#range(0)).map((row) => row.branch.cluster);
  }

  /**
   * @param {number} spare
   * @returns {[number, number]}
   */
  #range(spare) {
    const { scrollTop, clientHeight } = this.element;
    const end = Math.ceil((scrollTop + clientHeight) / this.#rowPixels) + spare;
    return [Math.max(0, Math.floor(scrollTop / this.#rowPixels) - spare), Math.min(end, this.#rows.length)];
  }

  draw() {
    if (!this.element.isConnected) return;
    this.#rowPixels = parseFloat(getComputedStyle(this.element).getPropertyValue("--row")) || this.#rowPixels;
    const [start, end] = this.#range(SPARE_ROWS);
    // The cursor's row always exists, for a screen reader to name.
    const indices = new Set([this.#cursor, ...Array.from({ length: end - start }, (_, offset) => start + offset)]);
    const drawn = new Map();
    for (const index of [...indices].sort((a, b) => a - b)) {
      const row = this.#rows[index];
      if (!row) continue;
      const { name } = row.branch.cluster;
      const element = this.#drawn.get(name) ?? h("div", { class: "row", role: "treeitem", id: `row-${name}` });
      describe(element, row, index, index === this.#cursor);
      drawn.set(name, element);
    }
    for (const [name, element] of this.#drawn) if (!drawn.has(name)) element.remove();
    [...drawn.values()].forEach((element, place) => {
      const there = this.#sheet.children[place] ?? null;
      if (there !== element) this.#sheet.insertBefore(element, there);
    });
    this.#drawn = drawn;
    const current = this.#rows[this.#cursor];
    this.element.setAttribute("aria-activedescendant", current ? `row-${current.branch.cluster.name}` : "");
  }

  /** @param {number} index */
  #move(index) {
    this.#cursor = Math.max(0, Math.min(index, this.#rows.length - 1));
    const [top, { scrollTop, clientHeight }] = [this.#cursor * this.#rowPixels, this.element];
    this.element.scrollTop = Math.min(top, Math.max(scrollTop, top + this.#rowPixels - clientHeight));
    this.draw();
  }

  /** @param {Row} row */
  #toggle(row) {
    this.#outline.choices.set(row.branch.cluster.name, !row.open);
    this.update();
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const [at, row] = [this.#cursor, this.#rows[this.#cursor]];
    if (!row || event.altKey || event.ctrlKey || event.metaKey) return;
    const page = Math.floor(this.element.clientHeight / this.#rowPixels);
    /** @type {Record<string, () => unknown>} */
    const keys = {
      ArrowDown: () => this.#move(at + 1),
      ArrowUp: () => this.#move(at - 1),
      PageDown: () => this.#move(at + page),
      PageUp: () => this.#move(at - page),
      Home: () => this.#move(0),
      End: () => this.#move(Infinity),
      ArrowRight: () => (row.open ? this.#move(at + 1) : this.#toggle(row)),
      ArrowLeft: () => (row.open ? this.#toggle(row) : row.parent && this.#move(this.#rows.indexOf(row.parent))),
      " ": () => this.#toggle(row),
      Enter: () => (location.hash = clusterHref(row.branch.cluster.name)),
    };
    if (keys[event.key]) event.preventDefault();
    keys[event.key]?.();
  }

  /** @param {MouseEvent} event */
  #click({ target }) {
    if (!(target instanceof Element)) return;
    const index = Number(target.closest(".row")?.getAttribute("data-index") ?? NaN);
    const row = this.#rows[index];
    if (!row) return;
    this.#move(index);
    if (target.closest(".twisty") && row.branch.children.length > 0) this.#toggle(row);
    else if (!target.closest("a") && getSelection()?.isCollapsed) location.hash = clusterHref(row.branch.cluster.name);
  }
}

/**
 * @param {HTMLElement} element
 * @param {Row} row
 * @param {number} index
 * @param {boolean} isCurrent
 */
function describe(element, { branch, parent, guides, open, position, siblings }, index, isCurrent) {
  const { cluster, state, matches, below, brokenBelow } = branch;
  const folds = branch.children.length > 0;
  element.style.setProperty("--index", String(index));
  element.style.setProperty("--level", String(guides.length));
  element.dataset.index = String(index);
  element.classList.toggle("context", !matches);
  element.ariaSelected = String(isCurrent);
  element.ariaExpanded = folds ? String(open) : null;
  element.ariaLevel = String(guides.length + 1);
  element.ariaPosInSet = String(position);
  element.ariaSetSize = String(siblings);

  // One lost relay is explained once, on its own row.
  const own = state === "cut_off" && parent && !parent.branch.cluster.online ? "" : capital(trouble(cluster));
  const hidden = !folds || open ? "" : hiddenBelow(cluster.online, below, brokenBelow);
  const [note, rtt] = [[hidden, own].filter(Boolean).join(". "), roundTripOf(cluster)];
  const { name, since, relay, plain, imported, sealed, kubernetesVersion } = cluster;
  const marked = [relay, plain, imported, sealed, maintenanceOf(cluster), cluster.upgrade?.state];
  paint(element, [state, guides, folds, open, below, note, rtt, since, marked, kubernetesVersion], () => [
    h(
      "div",
      { class: "name" },
      ...guides.map((more, level) =>
        h("span", { class: `guide ${more ? "trunk" : ""} ${level + 1 === guides.length ? "twig" : ""}` }),
      ),
      h("span", { class: `twisty ${folds ? "" : "leaf"}` }),
      h(
        "div",
        { class: "label" },
        h("a", { href: clusterHref(name), tabindex: -1, title: name, "aria-label": name }, ...shortenable(name)),
        folds && !open && h("span", { class: "dim below" }, `+${number(below)}`),
        ...marks(cluster),
      ),
    ),
    h("div", { class: "state" }, stateBadge(state)),
    h("div", { class: "figure since dim" }, age(since)),
    h("div", { class: "figure rtt" }, rtt),
    h("div", { class: "dim version" }, kubernetesVersion),
    h("div", { class: "note", title: note || undefined }, hidden && cluster.online ? badge("warn", note) : note),
  ]);
}

/** @param {string} name */
function shortenable(name) {
  const parts = name.length > KEPT_END + 4 ? [name.slice(0, -KEPT_END), name.slice(-KEPT_END)] : [name];
  return parts.map((part) => h("span", {}, part));
}

/**
 * @param {boolean} online
 * @param {number} below
 * @param {number} broken
 */
function hiddenBelow(online, below, broken) {
  if (broken === 0) return "";
  if (!online) return `${count(below, "cluster")} behind it`;
  return `${number(broken)} below it ${broken === 1 ? "needs" : "need"} attention`;
}
