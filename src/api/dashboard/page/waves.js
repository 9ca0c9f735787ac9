// A rollout's waves side by side, each with how far its clusters have come.

import { h } from "./dom.js";
import { count } from "./format.js";
import { APP_TONES, present, rolloutBadge, tally, total } from "./rollout.js";
import { badge } from "./states.js";

/** @import { AppCounts, Rollout } from "./types.js" */

/** @param {Rollout} it */
export const waves = (it) =>
  h("ol", { class: "waves" }, ...it.waveCounts.map((counts, place) => wave(it, place + 1, counts)));

/**
 * @param {Rollout} it
 * @param {number} place Counted from 1.
 * @param {AppCounts} counts
 */
function wave(it, place, counts) {
  const isCurrent = place === it.wave && it.state !== "complete";
  const hasPassed = place < it.wave || it.state === "complete";
  const state = isCurrent
    ? rolloutBadge(it.state)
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
    isCurrent && isSoaking(it, counts) && h("p", { class: "dim" }, `It must stay healthy for ${it.rollout.soak}.`),
  );
}

/**
 * Whether only time keeps the present wave from passing, for which the root gives no reason.
 * @param {Rollout} it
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
