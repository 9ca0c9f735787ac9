// What the pages say of the rollout of an app or a release: its state, its counts, and whether someone should look at it.

import { h } from "./dom.js";
import { capital, count, number } from "./format.js";
import { badge } from "./states.js";
import { link } from "./widgets.js";

/** @import { Tone } from "./states.js" */
/** @import { App, AppCounts, AppState, Rollout, RolloutState, Targets } from "./types.js" */

export const APPS = "/v1/apps";
const MOVING_POLL_MILLIS = 1000;
export const IDLE_POLL_MILLIS = 5000;

/** @type {Record<RolloutState, [Tone, string]>} */
const ROLLOUT_STATES = {
  halted: ["bad", "Halted"],
  "rolled-back": ["bad", "Rolled back"],
  paused: ["warn", "Paused"],
  progressing: ["busy", "Progressing"],
  complete: ["good", "Complete"],
};

/**
 * The states of a rollout at one cluster, worst first.
 * @type {Record<AppState, Tone>}
 */
export const APP_TONES = {
  failed: "bad",
  degraded: "warn",
  drifted: "warn",
  untargeted: "warn",
  progressing: "busy",
  removing: "busy",
  skipped: "quiet",
  deferred: "quiet",
  waiting: "quiet",
  healthy: "good",
};

/** @param {AppState} state */
const isTrouble = (state) => APP_TONES[state] === "bad" || APP_TONES[state] === "warn";

/** @param {RolloutState} state */
export const rolloutBadge = (state) => badge(...ROLLOUT_STATES[state]);

/** @param {App} app */
export const appBadge = (app) => (app.deleting ? badge("busy", "Deleting") : rolloutBadge(app.state));

/** @param {Rollout} rollout */
export const rolloutTone = ({ state }) => ROLLOUT_STATES[state][0];

/** @param {Rollout} rollout */
export const nounOf = ({ revision }) => (typeof revision === "number" ? "revision" : "release");

/**
 * What is rolled out, such as "revision 3".
 * @param {Rollout} rollout
 */
export const subjectOf = (rollout) => `${nounOf(rollout)} ${rollout.revision}`;

/** @param {AppState} state */
export const appStateBadge = (state) => badge(APP_TONES[state], capital(state));

/**
 * The states that any cluster is in, worst first.
 * @param {AppCounts} counts
 * @returns {[AppState, number][]}
 */
export const present = (counts) =>
  /** @type {AppState[]} */ (Object.keys(APP_TONES)).flatMap((state) =>
    counts[state] ? [[state, counts[state]]] : [],
  );

/** @param {AppCounts} counts */
export const total = (counts) => present(counts).reduce((sum, [, size]) => sum + size, 0);

/** @param {AppCounts} counts */
export const tally = (counts) =>
  h(
    "span",
    { class: "tally" },
    ...present(counts).map(([state, size]) => badge(APP_TONES[state], `${number(size)} ${state}`)),
  );

/** @param {App} app */
export const running = (app) =>
  h(
    "span",
    { class: "tally" },
    ...app.running.map(({ revision, clusters }) =>
      h("span", { class: "whole" }, h("span", { class: "dim" }, `${number(clusters)} on `), `revision ${revision}`),
    ),
  );

/** @param {Targets} targets */
export const targetsOf = ({ clusters, labels }) => [clusters, labels].filter(Boolean).join(" with ") || "All clusters";

/**
 * @param {string} name
 * @param {string} [cluster] What its page starts by searching for.
 */
export const appLink = (name, cluster) =>
  link(`#/apps/${[name, ...(cluster ? [cluster] : [])].map(encodeURIComponent).join("/")}`, name);

/** @param {App} app */
const hasStopped = ({ state, deleting }) => !deleting && state !== "progressing" && state !== "complete";

/**
 * Why someone should look at an app, if they should.
 * @param {App} app
 * @returns {{tone: Tone, text: string} | undefined}
 */
export function concern(app) {
  const troubles = present(app.counts).filter(([state]) => isTrouble(state));
  const stopped = app.state === "rolled-back" ? "was rolled back" : `is ${app.state}`;
  const text = [
    hasStopped(app) && `revision ${app.revision} ${stopped} in wave ${app.wave} of ${app.waves}`,
    troubles.map(([state, size], place) => `${place > 0 ? number(size) : count(size, "cluster")} ${state}`).join(", "),
  ]
    .filter(Boolean)
    .join("; ");
  const isBad = app.counts.failed || (hasStopped(app) && rolloutTone(app) === "bad");
  return text ? { tone: isBad ? "bad" : "warn", text } : undefined;
}

/** @param {Rollout} rollout */
const isMoving = ({ state, counts }) => state === "progressing" || Boolean(counts.progressing || counts.removing);

/**
 * How long to wait before asking for these again.
 * @param {Rollout[]} rollouts
 */
export const pace = (rollouts) => (rollouts.some(isMoving) ? MOVING_POLL_MILLIS : IDLE_POLL_MILLIS);

/**
 * Those that need attention, then those that are rolling out, and each group by name.
 * @param {App[]} apps
 */
export function worstFirst(apps) {
  const rank = (/** @type {App} */ app) => {
    const tone = concern(app)?.tone;
    return tone === "bad" ? 0 : tone ? 1 : app.state === "progressing" ? 2 : 3;
  };
  return apps.toSorted((one, other) => rank(one) - rank(other) || one.name.localeCompare(other.name, "en"));
}
