// Lists of apps: all of them, those of one cluster, and those that need attention.

import { call, withQuery } from "./api.js";
import { h, paint } from "./dom.js";
import { age, count, number } from "./format.js";
import {
  APPS,
  IDLE_POLL_MILLIS,
  appBadge,
  appLink,
  appStateBadge,
  concern,
  pace,
  present,
  running,
  tally,
  worstFirst,
} from "./rollout.js";
import { badge } from "./states.js";
import { alertBox, link, loader, pageOf, pager, searchBox, table } from "./widgets.js";

/** @import { App } from "./types.js" */

const PAGE_ROWS = 50;
/** More would push the tree off the first page. */
const NOTICES = 3;

/**
 * @param {HTMLElement} main
 * @param {AbortSignal} signal
 */
export function showApps(main, signal) {
  const [verdict, fault] = [h("p", { class: "dim", role: "status" }), alertBox()];
  const list = h("section", { class: "card", id: "app-list", hidden: true });
  /** @type {App[]} */
  let apps = [];
  let query = { search: "", offset: 0 };

  const draw = (/** @type {Partial<typeof query>} */ change) => {
    query = { ...query, ...change };
    const wanted = query.search.trim().toLowerCase();
    const matching = apps.filter(({ name }) => name.includes(wanted));
    const [page, summary] = [pageOf(matching, query.offset, PAGE_ROWS), summarise(apps)];
    [list.hidden, search.hidden] = [false, apps.length === 0];
    paint(verdict, summary, () => [summary]);
    paint(list, [page, apps.length], () => [
      page.total > 0 ? rows(page.rows) : apps.length > 0 ? h("p", { class: "empty" }, "No app matches.") : none(),
      pager(page, (offset) => draw({ offset })),
    ]);
  };
  const load = async () => {
    apps = worstFirst(await call(APPS, { signal }));
    draw({});
    return pace(apps);
  };
  const search = Object.assign(
    searchBox("Search apps", (search) => draw({ search, offset: 0 })),
    { hidden: true },
  );
  const title = h("div", { class: "title" }, h("h1", {}, "Apps"), verdict);
  main.append(h("div", { class: "tools" }, title, search), fault, list);
  loader(fault, load, signal)();
}

/** @param {App[]} apps */
function summarise(apps) {
  const [broken, moving] = [apps.filter(concern).length, apps.filter(({ state }) => state === "progressing").length];
  const parts = [
    count(apps.length, "app"),
    broken > 0 && `${number(broken)} ${broken === 1 ? "needs" : "need"} attention`,
    moving > 0 && `${number(moving)} rolling out`,
    apps.length > 0 && broken + moving === 0 && "all is well",
  ];
  return parts.filter(Boolean).join(", ");
}

const none = () =>
  h("p", { class: "empty" }, "No apps yet. Make one with ", h("code", {}, "clustercontroller app apply"), ".");

/** @param {App} app */
const waveOf = (app) => (app.state === "complete" || app.deleting ? "" : `, wave ${app.wave} of ${app.waves}`);

/**
 * @param {App} app
 * @param {string} [wave]
 */
function latestRollout(app, wave) {
  return h(
    "span",
    { class: "tally" },
    appBadge(app),
    h("span", { class: "dim whole" }, `revision ${app.revision}`, wave),
  );
}

/** @param {App[]} apps */
const rows = (apps) =>
  table(
    ["App", "Latest rollout", "Clusters", "Running", "Started"],
    apps.map((app) => [
      appLink(app.name),
      latestRollout(app, waveOf(app)),
      tally(app.counts),
      running(app),
      h("span", { class: "whole" }, age(app.started), " ago"),
    ]),
  );

/**
 * The part of a cluster's page that lists its apps. It is hidden while there are none.
 * @param {string} cluster
 * @param {AbortSignal} signal
 */
export function appsSection(cluster, signal) {
  const [fault, list] = [alertBox(), h("div")];
  const element = h("section", { class: "card", id: "apps", hidden: true }, h("h2", {}, "Apps"), fault, list);
  const load = async () => {
    /** @type {App[]} */
    const apps = await call(withQuery(APPS, { cluster }), { signal }).catch((error) => {
      element.hidden = false;
      throw error;
    });
    element.hidden = apps.length === 0;
    // Only this cluster is counted, so each app has one state and runs at most one revision.
    const cells = (/** @type {App} */ app) => [
      appLink(app.name, cluster),
      h("span", {}, ...present(app.counts).map(([state]) => appStateBadge(state))),
      app.running[0] ? `Revision ${app.running[0].revision}` : "Nothing yet",
      latestRollout(app),
    ];
    paint(list, apps, () => [table(["App", "State here", "Runs", "Latest rollout"], worstFirst(apps).map(cells))]);
    return pace(apps);
  };
  return { element, update: loader(fault, load, signal) };
}

/**
 * The part of the first page that names the apps that need attention.
 * @param {(size: number) => void} counted Is told how many there are.
 * @param {AbortSignal} signal
 */
export function appConcerns(counted, signal) {
  const element = h("section", { class: "concerns", "aria-label": "Apps that need attention" });
  const load = async () => {
    const concerns = worstFirst(await call(APPS, { signal })).flatMap((app) => {
      const found = concern(app);
      return found ? [{ name: app.name, ...found }] : [];
    });
    const more = concerns.length - NOTICES;
    paint(element, concerns, () => [
      ...concerns
        .slice(0, NOTICES)
        .map(({ name, tone, text }) =>
          h("p", { class: `notice ${tone}` }, badge(tone, "App"), " ", appLink(name), `: ${text}.`),
        ),
      more > 0 && h("p", {}, link("#/apps", `${count(more, "more app")} ${more === 1 ? "needs" : "need"} attention`)),
    ]);
    counted(concerns.length);
    return IDLE_POLL_MILLIS;
  };
  // The frame of the page already says when the root does not answer.
  loader(alertBox(), load, signal)();
  return element;
}
