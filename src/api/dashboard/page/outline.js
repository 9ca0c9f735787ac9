// Turns the clusters into the rows of a tree: what is broken first, narrowed by a search, and folded.

import { STATES, maintenanceOf, stateOf, whyUnsealed } from "./states.js";

/** @import { Cluster } from "./types.js" */
/** @import { State } from "./states.js" */

/**
 * @typedef {object} Branch
 * @property {Cluster} cluster
 * @property {State} state
 * @property {Branch[]} children Those that match, or lead to a match.
 * @property {boolean} matches
 * @property {number} worst The highest rank in it or below it.
 * @property {number} below
 * @property {number} brokenBelow
 */

/**
 * @typedef {object} Row
 * @property {Branch} branch
 * @property {Row | undefined} parent
 * @property {boolean[]} guides For each level down to its own, whether a sibling follows.
 * @property {boolean} open
 * @property {number} position From 1, among its siblings.
 * @property {number} siblings
 */

/** @typedef {State | "online" | "attention" | "all"} Filter */

/** A larger fleet starts folded below its top. */
const SMALL_FLEET = 100;
const collator = new Intl.Collator("en", { numeric: true });

export class Outline {
  search = "";
  /** @type {Filter} */
  filter = "all";
  /** @type {Map<string, boolean>} What the user has opened or folded. */
  choices = new Map();
  /** @type {boolean | undefined} Set by opening or folding everything. */
  allOpen;
  /** @type {Map<Filter, number>} Of the whole fleet. */
  counts = new Map();
  matching = 0;
  /** @type {Branch[]} */
  #tops = [];
  /** @type {string[]} Sorting by name is the dear part, and names seldom change. */
  #names = [];
  #membership = -1;

  /**
   * @param {string} search
   * @param {Filter} filter
   */
  narrow(search, filter) {
    Object.assign(this, { search, filter });
    this.setAll(undefined);
  }

  /** @param {boolean | undefined} open */
  setAll(open) {
    this.allOpen = open;
    this.choices.clear();
  }

  /** @param {{clusters: Map<string, Cluster>, membership: number}} fleet */
  grow({ clusters, membership }) {
    if (membership !== this.#membership) this.#names = [...clusters.keys()].sort(collator.compare);
    this.#membership = membership;
    /** @type {Map<string | null, Cluster[]>} */
    const families = new Map();
    const all = this.#names.flatMap((name) => clusters.get(name) ?? []);
    for (const cluster of all) {
      const parent = cluster.parent !== null && clusters.has(cluster.parent) ? cluster.parent : null;
      if (!families.get(parent)?.push(cluster)) families.set(parent, [cluster]);
    }

    const [words, placed] = [this.search.toLowerCase().split(/\s+/).filter(Boolean), new Set()];
    [this.counts, this.matching] = [new Map(), 0];
    /** @type {(cluster: Cluster) => Branch} */
    const place = (cluster) => {
      placed.add(cluster);
      const state = stateOf(cluster);
      const filters = filtersOf(cluster, state);
      const matches = filters.includes(this.filter) && words.every((word) => mentions(cluster, word));
      for (const filter of filters) this.counts.set(filter, (this.counts.get(filter) ?? 0) + 1);
      this.matching += Number(matches);
      /** @type {Branch} */
      const branch = { cluster, state, matches, children: [], worst: STATES[state].rank, below: 0, brokenBelow: 0 };
      const children = (families.get(cluster.name) ?? []).filter((child) => !placed.has(child)).map(place);
      for (const child of children) {
        branch.worst = Math.max(branch.worst, child.worst);
        branch.below += child.below + 1;
        branch.brokenBelow += child.brokenBelow + Number(STATES[child.state].rank > 0);
      }
      branch.children = arranged(children);
      return branch;
    };
    const tops = (families.get(null) ?? []).map(place);
    // The last parents of clusters that are offline may form a loop, which then starts at the margin.
    for (const cluster of all) if (!placed.has(cluster)) tops.push(place(cluster));
    const isRoot = (/** @type {Branch} */ branch) => Number(branch.cluster.name === "root");
    this.#tops = arranged(tops).sort((a, b) => isRoot(b) - isRoot(a));
  }

  rows() {
    /** @type {Row[]} */
    const rows = [];
    /** @type {(branches: Branch[], parent: Row | undefined) => void} */
    const add = (branches, parent) =>
      branches.forEach((branch, index) => {
        const guides = parent ? [...parent.guides, index + 1 < branches.length] : [];
        const open = branch.children.length > 0 && (this.choices.get(branch.cluster.name) ?? this.#opens(branch));
        const row = { branch, parent, guides, open, position: index + 1, siblings: branches.length };
        rows.push(row);
        if (open) add(branch.children, row);
      });
    add(this.#tops, undefined);
    return rows;
  }

  /** @param {Branch} branch */
  #opens({ cluster, matches }) {
    if (cluster.name === "root") return true;
    if (this.allOpen !== undefined) return this.allOpen;
    if (this.search.trim() || this.#names.length <= SMALL_FLEET) return true;
    // One lost relay is one row, however many are behind it.
    return this.filter === "attention" ? cluster.online || !matches : this.filter !== "all";
  }
}

/**
 * The filters that a cluster passes.
 * @param {Cluster} cluster
 * @param {State} state
 */
function filtersOf({ online }, state) {
  /** @type {Filter[]} */
  const filters = ["all", state];
  if (online) filters.push("online");
  if (STATES[state].rank > 0) filters.push("attention");
  return filters;
}

/**
 * Drops what leads to no match. The sort is stable, so equals stay in the order of their names.
 * @param {Branch[]} branches
 */
const arranged = (branches) =>
  branches
    .filter((branch) => branch.matches || branch.children.length > 0)
    .sort((a, b) => b.worst - a.worst || STATES[b.state].rank - STATES[a.state].rank);

/**
 * @param {Cluster} cluster
 * @param {string} word
 */
function mentions(cluster, word) {
  const { name, labels, relay, imported, plain, version, binary } = cluster;
  // Only whole, as a part of either would match most searches for a number.
  if (word === version?.toLowerCase() || word === binary) return true;
  if (word.includes("=")) return Object.entries(labels).some((pair) => pair.join("=").toLowerCase().startsWith(word));
  const texts = [name, ...Object.values(labels), relay && "relay", imported && "imported", plain && "plain"];
  texts.push((plain || whyUnsealed(cluster)) && "unsealed", maintenanceOf(cluster) !== null && "maintenance");
  texts.push(cluster.upgrade?.state === "progressing" && "upgrading");
  return texts.some((text) => text && text.toLowerCase().includes(word));
}
