// Which builds of the controller the fleet runs, and for admins the releases and the latest upgrade.

import { call } from "./api.js";
import { h, paint } from "./dom.js";
import { feed } from "./feed.js";
import { age, count, number, shortDigest } from "./format.js";
import { IDLE_POLL_MILLIS, tally } from "./rollout.js";
import { coalesced } from "./timing.js";
import { upgradeSection } from "./upgrade.js";
import { alertBox, link, loader, pageOf, pager, table } from "./widgets.js";

/** @import { AppCounts, Fleet, Release } from "./types.js" */

/** @typedef {{version: string, binary: string | null, clusters: number, accepting: number, hasRoot: boolean}} Build */

const REDRAW_MILLIS = 500;
/** Sites that were each built by hand may all differ. */
const BUILD_ROWS = 10;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * @param {HTMLElement} main
 * @param {Fleet} fleet
 * @param {AbortSignal} signal
 */
export function showVersions(main, fleet, signal) {
  const [verdict, list] = [h("p", { class: "dim", role: "status" }), h("section", { class: "card", id: "builds" })];
  let offset = 0;
  const turn = (/** @type {number} */ to) => {
    offset = to;
    draw();
  };
  const draw = () => {
    const builds = buildsInUse();
    const [page, versions] = [pageOf(builds, offset, BUILD_ROWS), new Set(builds.map((it) => it.version)).size];
    const summary = builds.length > 0 && `${count(builds.length, "build")} of ${count(versions, "version")}`;
    const none = feed.isLive ? "No cluster that you can see has named its version." : "Loading the fleet…";
    paint(verdict, summary, () => [summary]);
    paint(list, [page, summary || none], () => [
      summary ? buildRows(page.rows) : h("p", { class: "empty" }, none),
      pager(page, turn),
    ]);
  };
  main.append(h("div", { class: "title" }, h("h1", {}, "Versions"), verdict), list);
  if (fleet.role === "admin") main.append(upgradeSection(signal), releasesSection(signal));
  feed.addEventListener("change", coalesced(draw, REDRAW_MILLIS, signal), { signal });
  draw();
}

/** The newest version first, and within a version the commonest build. */
function buildsInUse() {
  /** @type {Map<string, Build>} */
  const builds = new Map();
  for (const { name, version, binary, acceptsUpgrades, imported } of feed.clusters.values()) {
    if (!version || imported) continue;
    const key = `${version} ${binary}`;
    const build = builds.get(key) ?? { version, binary, clusters: 0, accepting: 0, hasRoot: false };
    build.clusters += 1;
    build.accepting += Number(acceptsUpgrades);
    build.hasRoot ||= name === "root";
    builds.set(key, build);
  }
  return [...builds.values()].sort(
    (a, b) =>
      collator.compare(b.version, a.version) || b.clusters - a.clusters || `${a.binary}`.localeCompare(`${b.binary}`),
  );
}

/** @param {Build[]} builds */
const buildRows = (builds) =>
  table(
    ["Version", "Binary", "Runs at", "Accept upgrades"],
    builds.map(({ version, binary, clusters, accepting, hasRoot }) => [
      h("span", {}, version),
      binary && h("code", {}, binary),
      h(
        "span",
        {},
        link(`#/search/${encodeURIComponent(binary ?? version)}`, count(clusters, "cluster")),
        hasRoot && h("span", { class: "dim" }, ", with the root"),
      ),
      number(accepting),
    ]),
  );

/**
 * It is hidden while there are none.
 * @param {AbortSignal} signal
 */
function releasesSection(signal) {
  const [fault, list] = [alertBox(), h("div")];
  const element = h("section", { class: "card", id: "releases", hidden: true }, h("h2", {}, "Releases"), fault, list);
  const load = async () => {
    /** @type {Release[]} */
    const releases = await call("/v1/releases", { signal }).catch((error) => {
      element.hidden = false;
      throw error;
    });
    element.hidden = releases.length === 0;
    paint(list, releases, () => [releaseRows(releases.toReversed())]);
    return IDLE_POLL_MILLIS;
  };
  loader(fault, load, signal)();
  return element;
}

/** @param {Release[]} releases */
const releaseRows = (releases) =>
  table(
    ["Release", "Version", "Binaries", "Runs at", "Added"],
    releases.map(({ id, version, builds, clusters, added, user }) => [
      h("code", {}, id),
      version,
      h(
        "div",
        { class: "lines" },
        ...builds.map(({ architecture, sha256, signed }) =>
          h("span", {}, h("code", {}, shortDigest(sha256)), ` ${architecture}, ${signed ? "signed" : "not signed"}`),
        ),
      ),
      clusters > 0 && count(clusters, "site"),
      h("span", {}, age(added), `\u00a0ago, by\u00a0${user}`),
    ]),
  );

/**
 * Tells on the first page of an upgrade that is under way. The feed is its source, so it is for every role.
 * @param {HTMLElement} element
 */
export function drawUpgradeNotice(element) {
  const upgrades = [...feed.clusters.values()].flatMap(({ upgrade }) => upgrade ?? []);
  // A cluster is listed as healthy only while it soaks. One that is deferred, skipped or failed may stay so for good.
  const moving = upgrades.find(({ state }) => state === "progressing" || state === "waiting" || state === "healthy");
  /** @type {AppCounts} */
  const counts = {};
  for (const { release, state } of upgrades) if (release === moving?.release) counts[state] = (counts[state] ?? 0) + 1;
  paint(element, [counts, moving?.version], () => [
    moving &&
      h(
        "p",
        { class: "notice busy tally" },
        link("#/versions", `Upgrade to ${moving.version}`),
        "Not finished:",
        tally(counts),
      ),
  ]);
}
