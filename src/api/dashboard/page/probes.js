// Round-trip times. Each costs a site traffic, so only clusters that a person is looking at are asked, and seldom.

import { call, withQuery } from "./api.js";
import { roundTrip } from "./format.js";
import { coalesced, every } from "./timing.js";

/** @import { Cluster } from "./types.js" */

const FRESH_MILLIS = 30_000;
/** A page on a wall, or one that was forgotten, must not keep asking. */
const ATTENTION_MILLIS = 5 * 60_000;
const TICK_MILLIS = 400;
const AT_ONCE = 100;

/** @type {Map<string, {at: number, link: string, probed: Cluster | undefined}>} */
const readings = new Map();

let lastInput = performance.now();
for (const input of ["pointermove", "pointerdown", "keydown", "wheel"]) {
  addEventListener(input, () => (lastInput = performance.now()), { passive: true });
}

/**
 * A reading holds only for the link that it was taken over.
 * @param {Cluster} cluster
 */
const linkOf = ({ online, parent, since }) => `${online} ${parent} ${since}`;

/** @param {Cluster} cluster */
export function readingOf(cluster) {
  const reading = readings.get(cluster.name);
  return reading?.link === linkOf(cluster) ? reading : undefined;
}

/** @param {Cluster} cluster */
export function roundTripOf(cluster) {
  const probed = readingOf(cluster)?.probed;
  if (!probed) return "";
  return probed.rttMillis === undefined ? "no reply" : roundTrip(probed.rttMillis);
}

/**
 * @param {() => Cluster[]} onShow
 * @param {() => void} measured
 * @param {AbortSignal} signal
 */
export function probe(onShow, measured, signal) {
  let before = new Set();
  const measure = async () => {
    const now = performance.now();
    const shown = onShow().filter(({ name, online, plain }) => online && !plain && name !== "root");
    // What is only scrolled past is not looked at.
    const resting = shown.filter(({ name }) => before.has(name));
    before = new Set(shown.map(({ name }) => name));
    const due = resting.filter((it) => now - (readingOf(it)?.at ?? -Infinity) > FRESH_MILLIS).slice(0, AT_ONCE);
    if (due.length === 0 || now - lastInput > ATTENTION_MILLIS) return;
    const path = withQuery("/v1/clusters", { clusters: due.map(({ name }) => name).join(), probe: "true" });
    // The feed reports an outage, so a failure here need only leave the times blank.
    /** @type {Cluster[]} */
    const answers = await call(path).catch(() => []);
    for (const cluster of due) {
      const probed = answers.find(({ name }) => name === cluster.name);
      readings.set(cluster.name, { at: now, link: linkOf(cluster), probed });
    }
    if (!signal.aborted) measured();
  };
  every(coalesced(measure, 0, signal), TICK_MILLIS, signal);
}
