// A rollout's waves side by side, each with how far its clusters have come.

import { h } from "./dom.js";
import { count } from "./format.js";
import { APP_TONES, present, rolloutBadge, tally, total } from "./rollout.js";
import { badge } from "./states.js";

/** @import { App, AppCounts } from "./types.js" */

/** @param {App} app */
export const waves = (app) =>
  h("ol", { class: "waves" }, ...app.waveCounts.map((counts, place) => wave(app, place + 1, counts)));

/**
 * @param {App} app
 * @param {number} place Counted from 1.
 * @param {AppCounts} counts
 */
function wave(app, place, counts) {
  const isCurrent = place === app.wave && app.state !== "complete";
  const hasPassed = place < app.wave || app.state === "complete";
  const state = isCurrent
    ? rolloutBadge(app.state)
    : hasPassed
      ? badge("good", "Passed")
      : badge("quiet", "Not started");
  const size = total(counts);
  return h(
    "li",
    { "aria-current": isCurrent && "step" },
    h(
      "div",
      { class: "group" },
      h("b", {}, `Wave ${place}`),
      h("span", { class: "dim" }, size > 0 ? count(size, "cluster") : "no clusters"),
      (size > 0 || isCurrent) && state,
    ),
    // Until its wave starts, a healthy cluster is healthy on an earlier revision.
    bar(isCurrent || hasPassed ? counts : {}),
    tally(counts),
    isCurrent && isSoaking(app, counts) && h("p", { class: "dim" }, `It must stay healthy for ${app.rollout.soak}.`),
  );
}

/**
 * Whether only time keeps the present wave from passing, for which the root gives no reason.
 * @param {App} app
 * @param {AppCounts} counts
 */
const isSoaking = ({ state, reason }, { healthy, progressing, waiting, degraded }) =>
  state === "progressing" && !reason && Boolean(healthy) && !progressing && !waiting && !degraded;

/**
 * Fills from the left as clusters become healthy. It only repeats the counts below it.
 * @param {AppCounts} counts
 */
function bar(counts) {
  const order = ["good", "busy", "warn", "bad", "quiet"];
  const parts = present(counts)
    .toSorted(([one], [other]) => order.indexOf(APP_TONES[one]) - order.indexOf(APP_TONES[other]))
    .map(([state, size]) => {
      const part = h("i", { class: APP_TONES[state] });
      // The content security policy forbids a style attribute.
      part.style.flexGrow = String(size);
      return part;
    });
  return h("div", { class: "bar", "aria-hidden": "true" }, ...parts);
}
