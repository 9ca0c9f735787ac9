// A pod's recent events and log, which its site is asked for with the user's rights.

import { send, withQuery } from "./api.js";
import { fill, h } from "./dom.js";
import { age, capital, number } from "./format.js";
import { badge } from "./states.js";
import { alertBox, attempt, button, table } from "./widgets.js";

/** @import { Dialog } from "./dialog.js" */
/** @import { LogLine, Notice, PodEvent } from "./types.js" */

const LINES = 200;

/**
 * What a route has found, and its notices as paragraphs.
 * @template Found
 * @param {string} path
 * @param {AbortSignal} signal
 * @returns {Promise<[Found[], HTMLElement[]]>}
 */
async function ask(path, signal) {
  const lines = (await (await send(path, { signal })).text()).split("\n").filter(Boolean);
  const all = lines.map((line) => JSON.parse(line));
  const paragraph = (/** @type {Notice} */ { notice, text }) =>
    h("p", { class: notice === "failed" ? "notice warn" : "notice" }, capital(text));
  return [all.filter((it) => !it.notice), all.filter((it) => it.notice).map(paragraph)];
}

/** @param {PodEvent[]} events */
function eventTable(events) {
  const row = (/** @type {PodEvent} */ { type, reason, time, count, message }) => [
    badge(type === "Warning" ? "warn" : "quiet", reason),
    time && h("span", { class: "whole" }, age(time), " ago"),
    number(count),
    h("span", {}, message),
  ];
  return table(["Event", "Last", "Times", "Message"], events.toReversed().map(row));
}

/** @param {LogLine[]} lines */
function logs(lines) {
  const containers = [...new Set(lines.map((line) => line.container))].sort();
  return containers.map((container) => {
    const own = lines.filter((line) => line.container === container).map(({ line }) => line);
    return h("div", {}, h("h4", {}, container), h("pre", { tabindex: 0 }, own.join("\n")));
  });
}

/**
 * Nothing is asked again unless the user does so, as it crosses the site's link.
 * @param {Dialog} dialog
 * @param {{clusters: string, namespace: string, pod: string}} pod
 * @param {boolean} hasRestarted
 * @param {AbortSignal} viewSignal
 */
export function showPod(dialog, pod, hasRestarted, viewSignal) {
  const [events, log] = [h("div", { class: "stack", id: "pod-events" }), h("div", { class: "stack", id: "pod-log" })];
  let asking = new AbortController();
  /** @type {(part: HTMLElement, title: string, read: () => Promise<HTMLElement[]>, none: string) => void} */
  const load = (part, title, read, none) => {
    const [heading, fault, waiting] = [h("h3", {}, title), alertBox(), h("p", { class: "dim" }, "Asking the site…")];
    fill(part, heading, fault, waiting);
    attempt(fault, async () => {
      const shown = await read().finally(() => waiting.remove());
      fill(part, heading, ...(shown.length > 0 ? shown : [h("p", { class: "dim" }, none)]));
      for (const text of part.querySelectorAll("pre")) text.scrollTop = text.scrollHeight;
    });
  };
  const reload = (/** @type {boolean} */ previous) => {
    asking.abort();
    asking = new AbortController();
    const signal = AbortSignal.any([asking.signal, viewSignal]);
    const readEvents = async () => {
      const [found, notices] = await ask(withQuery("/v1/events", pod), signal);
      return found.length > 0 ? [...notices, eventTable(found)] : notices;
    };
    const readLog = async () => {
      const [found, notices] = await ask(
        withQuery("/v1/logs", { ...pod, tail: LINES, previous: `${previous}` }),
        signal,
      );
      return [...notices, ...logs(found)];
    };
    load(events, "Events", readEvents, "It has no recent events.");
    const title = `The last ${LINES} lines${previous ? " before the last restart" : ""}`;
    load(log, title, readLog, "It has written nothing, or has not started.");
  };
  dialog.show(
    `${pod.namespace} / ${pod.pod}`,
    h("div", { class: "stack" }, events, log),
    button("refresh", () => reload(false), "Refresh"),
    hasRestarted && button("previous", () => reload(true), "Before the last restart"),
  );
  dialog.element.addEventListener("close", () => asking.abort(), { once: true });
  reload(false);
}
