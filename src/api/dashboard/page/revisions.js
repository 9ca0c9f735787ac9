// An app's revisions, and going back to one.

import { h } from "./dom.js";
import { age, capital, count } from "./format.js";
import { rolloutBadge } from "./rollout.js";
import { badge } from "./states.js";
import { table } from "./widgets.js";

/** @import { Action, Controls } from "./controls.js" */
/** @import { App, Revision } from "./types.js" */

/** @type {(app: App, to: Revision) => Action} */
export function rollBack(app, { revision, state }) {
  const others = app.running.reduce((sum, it) => sum + (it.revision === revision ? 0 : it.clusters), 0);
  const going = `${count(others, "cluster")} ${others === 1 ? "goes" : "go"}`;
  return {
    key: `rollback-${app.revision}-${revision}`,
    verb: "rollback",
    label: "Roll back",
    question: `Roll ${app.name} back to revision ${revision}?`,
    effects: [
      others > 0
        ? `${going} back to it at once, with no waves and no wait for a window.`
        : `No cluster runs another revision now. It takes the place of revision ${app.revision} as the one to run.`,
      others > 0 && "Any that is offline or in maintenance follows when it returns.",
      state !== "complete" && `The last rollout of revision ${revision} was not completed.`,
    ],
    body: { to: revision },
    isRisky: true,
  };
}

/**
 * Where `app rollback` would go: to the last earlier revision that was completed.
 * @param {App} app
 * @param {Revision[]} earlier Newest first.
 */
export const lastCompleted = (app, earlier) =>
  earlier.find(({ revision }) => revision === app.completed) ?? earlier.find(({ state }) => state === "complete");

/** @type {(app: App, to: Revision, controls: Controls) => HTMLElement | false} */
function rollBackButton(app, to, controls) {
  const element = controls.button(rollBack(app, to), `rollback-to-${to.revision}`, "Roll back to this");
  return element && Object.assign(element, { ariaLabel: `Roll back to this revision, ${to.revision}` });
}

/**
 * @param {Revision[]} revisions
 * @param {App} app
 * @param {Controls} controls
 */
export const historyRows = (revisions, app, controls) =>
  table(
    ["Revision", "Last rollout", "Runs at", "Made", "Source", ""],
    revisions.map((it) => [
      h("span", { class: "whole" }, `Revision ${it.revision}`),
      h(
        "div",
        { class: "lines" },
        it.state ? rolloutBadge(it.state) : badge("quiet", "Superseded"),
        // The top of the page already says why the present one has stopped.
        it.revision !== app.revision && it.reason && h("p", { class: "dim" }, capital(it.reason)),
      ),
      it.clusters > 0 && count(it.clusters, "cluster").replace(" ", "\u00a0"),
      h("span", {}, age(it.created), `\u00a0ago, by\u00a0${it.user}`),
      h("span", {}, it.source && `${it.source}, `, h("span", { class: "whole" }, count(it.objects, "object"))),
      rollBackButton(app, it, controls),
    ]),
  );
