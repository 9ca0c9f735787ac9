// One app: its rollout's waves, its clusters with the failures first, and its revisions.

import { call, isNotFound, withQuery } from "./api.js";
import { Controls } from "./controls.js";
import { Dialog } from "./dialog.js";
import { h, paint } from "./dom.js";
import { feed } from "./feed.js";
import { age, capital, count, number } from "./format.js";
import {
  APPS,
  appBadge,
  appStateBadge,
  pace,
  present,
  rolloutBadge,
  rolloutTone,
  running,
  targetsOf,
  total,
} from "./rollout.js";
import { badge } from "./states.js";
import { waves } from "./waves.js";
import {
  alertBox,
  button,
  cause,
  clusterLink,
  facts,
  link,
  loader,
  pageOf,
  pager,
  searchBox,
  table,
} from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { App, AppAtCluster, AppState, Drift, Revision } from "./types.js" */

/** An app may have 100,000 clusters, so the root sorts and filters them, and sends only the first. */
const CLUSTER_ROWS = 25;
const HISTORY_ROWS = 10;
/** Any more drift of one cluster is behind a button. */
const DRIFT_LINES = 3;

/**
 * @param {HTMLElement} main
 * @param {string} name
 * @param {string} cluster What to search for at first.
 * @param {AbortSignal} signal
 */
export function showApp(main, name, cluster, signal) {
  const path = `${APPS}/${encodeURIComponent(name)}`;
  const [title, fault, refusal] = [h("div", { class: "title" }), alertBox(), alertBox()];
  const [reason, progress, settings] = [h("div"), h("section", { class: "card", id: "rollout" }), h("div")];
  const filters = h("div", { class: "chips", role: "group", "aria-label": "Show only" });
  const [list, revisions] = [h("div"), h("div")];
  const dialog = new Dialog();
  const controls = new Controls(name, dialog, refusal, () => reload());
  /** @type {{search: string, state: AppState | ""}} */
  let query = { search: cluster, state: "" };
  /** @type {{of: string, revisions: Revision[]}} It is asked for again only when what it is `of` changes. */
  let history = { of: "", revisions: [] };
  let historyOffset = 0;

  const ask = (/** @type {Partial<typeof query>} */ change) => {
    query = { ...query, ...change };
    reload();
  };
  /** @type {(state: AppState | "", label: Child, size: number, chosen: string) => HTMLElement} */
  const chip = (state, label, size, chosen) => {
    const choose = () => ask({ state: state === chosen ? "" : state });
    const element = button(state || "all", choose, label, h("b", {}, number(size)));
    return Object.assign(element, { ariaPressed: String(state === chosen) });
  };
  /** @param {App} app */
  const drawHistory = (app) => {
    const page = pageOf(history.revisions, historyOffset, HISTORY_ROWS);
    const turn = (/** @type {number} */ offset) => {
      historyOffset = offset;
      reload();
    };
    paint(revisions, [page, app.revision, controls.signature], () => [
      historyRows(page.rows, app.revision, (to) => controls.rollBackButton(app, to)),
      pager(page, turn),
    ]);
  };

  const load = async () => {
    const { state } = query;
    const search = query.search.trim().toLowerCase();
    // The one beyond those shown tells whether there are more.
    const asked = { limit: CLUSTER_ROWS + 1, ...(state && { state }), ...(search && { search }) };
    /** @type {App & {clusters: AppAtCluster[]}} */
    const { clusters, ...app } = await call(withQuery(path, asked), { signal }).catch((error) => {
      if (!isNotFound(error)) throw error;
      dialog.close();
      body.hidden = true;
      paint(title, null, () => [h("h1", {}, name)]);
      const gone = "it has been deleted, or no longer has a cluster with the labels that you are limited to.";
      throw Object.assign(error, { message: history.of ? gone : cause(error.message) });
    });
    const of = JSON.stringify([app.revision, app.state, app.started, app.running]);
    if (of !== history.of) {
      /** @type {Revision[]} */
      const all = await call(`${path}/history`, { signal });
      history = { of, revisions: all.toSorted((one, other) => other.revision - one.revision) };
    }
    body.hidden = false;
    controls.update(app, history.revisions);
    paint(title, [app.state, app.deleting, controls.signature], () => [
      h("h1", {}, name),
      appBadge(app),
      h("div", { class: "group" }, ...controls.buttons(app, history.revisions)),
    ]);
    paint(reason, [app.reason, app.state], () => [why(app)]);
    progress.hidden = app.deleting;
    paint(
      progress,
      [app.revision, app.state, app.wave, app.waveCounts, app.started, app.running, app.reason, app.rollout],
      () => [
        h(
          "div",
          { class: "tools" },
          h(
            "div",
            { class: "title" },
            h("h2", {}, `Rollout of revision ${app.revision}`),
            h("p", { class: "dim" }, "began ", age(app.started), " ago"),
          ),
          running(app),
        ),
        waves(app),
      ],
    );
    paint(settings, [app.targets, app.namespace, app.drift, app.user, app.rollout], () => [describe(app)]);
    paint(filters, [app.counts, state], () => [
      chip("", "All", total(app.counts), state),
      ...present(app.counts).map(([each, size]) => chip(each, appStateBadge(each), size, state)),
      // A filter stays in sight when its last cluster has left it.
      state && !app.counts[state] && chip(state, appStateBadge(state), 0, state),
    ]);
    const matching = search ? "" : ` of ${number((state ? app.counts[state] : total(app.counts)) ?? 0)}`;
    const none = state || search ? "No cluster matches." : "No cluster that you can see has this app.";
    paint(list, [clusters, matching, none, feed.membership], () => [
      clusters.length > 0 ? clusterRows(clusters.slice(0, CLUSTER_ROWS), dialog) : h("p", { class: "empty" }, none),
      clusters.length > CLUSTER_ROWS &&
        h("p", { class: "pager dim" }, `The first ${CLUSTER_ROWS}${matching}. Search or filter to find the others.`),
    ]);
    drawHistory(app);
    return pace([app]);
  };
  const reload = loader(fault, load, signal);

  const search = Object.assign(
    searchBox("Search clusters", (search) => ask({ search })),
    { value: cluster },
  );
  const tools = h("div", { class: "tools" }, filters, search);
  const body = h(
    "div",
    { class: "stack", hidden: true },
    refusal,
    reason,
    progress,
    h("section", { class: "card", id: "clusters" }, h("h2", {}, "Clusters"), tools, list),
    h("section", { class: "card", id: "history" }, h("h2", {}, "History"), revisions),
    h("section", { class: "card", id: "settings" }, h("h2", {}, "Settings"), settings),
  );
  const trail = h("nav", { class: "trail", "aria-label": "Path" }, link("#/apps", "Apps"));
  main.append(trail, title, fault, body, dialog.element);
  // A cluster's name becomes a link once the feed has it.
  feed.addEventListener("status", () => feed.isLive && reload(), { signal });
  reload();
}

/** @param {App} app */
function why(app) {
  if (!app.reason) return null;
  // The root names a command as `app resume`. All else, such as a site's error, is shown as it is.
  const parts = app.reason.split(/`(app [a-z]+)`/).map((part, place) => (place % 2 ? h("code", {}, part) : part));
  return h("p", { class: `notice ${rolloutTone(app)}` }, rolloutBadge(app.state), ": ", ...parts);
}

/** @param {App} app */
function describe(app) {
  const { soak, deadline, maxFailures, onFailure, windows, manual } = app.rollout;
  const drift = { repair: "Is repaired", report: "Is only reported", off: "Is not looked for" };
  return facts([
    ["Targets", targetsOf(app.targets)],
    ["Namespace", app.namespace],
    ["Applied as", app.user],
    ["Drift", drift[app.drift]],
    ["A wave passes", manual ? "When it is promoted" : `When healthy for ${soak}`],
    ["A cluster fails", `If not healthy within ${deadline}`],
    ["Failures allowed", `${maxFailures}, then it ${onFailure === "halt" ? "halts" : "rolls back"}`],
    ["Windows", windows.join("; ")],
  ]);
}

/** @param {Drift} drift */
const driftLine = ({ object, field, manager, repaired }) =>
  h(
    "li",
    {},
    object,
    field && ": ",
    field && h("code", {}, field),
    ` was ${field ? "changed" : "deleted"}${manager ? ` by ${manager}` : ""}. `,
    h("span", { class: "dim whole" }, repaired ? "Repaired." : "Not repaired."),
  );

/**
 * @param {AppAtCluster} row
 * @param {Dialog} dialog
 */
function details({ cluster, error, note, drift }, dialog) {
  if (!error && !note && drift.length === 0) return null;
  const lines = (/** @type {Drift[]} */ some) => h("ul", { class: "lines" }, ...some.map(driftLine));
  const showAll = () => dialog.show(`Drift at ${cluster}`, lines(drift));
  return h(
    "div",
    { class: "lines" },
    // A cause may start with a name, which a capital would falsify.
    error && h("p", {}, error),
    note && h("p", { class: "dim" }, capital(note)),
    drift.length > 0 && lines(drift.slice(0, DRIFT_LINES)),
    drift.length > DRIFT_LINES && button(`drift-${cluster}`, showAll, `Show all ${number(drift.length)}`),
  );
}

/** @param {AppAtCluster} row */
const revisionOf = ({ revision, wanted }) =>
  `${revision ?? "none"}${wanted === null || wanted === revision ? "" : `\u00a0→\u00a0${wanted}`}`;

/**
 * @param {AppAtCluster[]} clusters
 * @param {Dialog} dialog
 */
const clusterRows = (clusters, dialog) =>
  table(
    ["Cluster", "State", "Revision", "Wave", "Details"],
    clusters.map((row) => [
      clusterLink(row.cluster),
      appStateBadge(row.state),
      revisionOf(row),
      row.wave !== null && String(row.wave),
      details(row, dialog),
    ]),
  );

/**
 * @param {Revision[]} revisions
 * @param {number} current The top of the page already says why this one has stopped.
 * @param {(to: Revision) => Child} rollBack
 */
const historyRows = (revisions, current, rollBack) =>
  table(
    ["Revision", "Last rollout", "Runs at", "Made", "Source", ""],
    revisions.map((it) => [
      h("span", { class: "whole" }, `Revision ${it.revision}`),
      h(
        "div",
        { class: "lines" },
        it.state ? rolloutBadge(it.state) : badge("quiet", "Superseded"),
        it.revision !== current && it.reason && h("p", { class: "dim" }, capital(it.reason)),
      ),
      it.clusters > 0 && count(it.clusters, "cluster").replace(" ", "\u00a0"),
      h("span", {}, age(it.created), `\u00a0ago, by\u00a0${it.user}`),
      h("span", {}, it.source && `${it.source}, `, h("span", { class: "whole" }, count(it.objects, "object"))),
      rollBack(it),
    ]),
  );
