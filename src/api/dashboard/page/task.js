// One task: its result at each cluster, worst first, and any one answer.

import { call, withQuery } from "./api.js";
import { fill, h, paint } from "./dom.js";
import { capital, date, number } from "./format.js";
import { taskBadge } from "./states.js";
import { POLL_MILLIS, requestOf, tally } from "./tasks.js";
import { every } from "./timing.js";
import { alertBox, attempt, button, clusterHref, facts, link, loader, pager, searchBox, table } from "./widgets.js";

/** @import { Page, Result, Task } from "./types.js" */

/**
 * @param {HTMLElement} main
 * @param {string} id
 * @param {AbortSignal} signal
 */
export function showTask(main, id, signal) {
  const path = `/tasks/${encodeURIComponent(id)}`;
  const [title, fault, refusal] = [h("div", { class: "title" }), alertBox(), alertBox()];
  const [overview, list] = [h("section", { class: "card", "aria-label": "Overview" }), h("div")];
  const dialog = h("dialog", { "aria-labelledby": "dialog-title" });
  let query = { search: "", offset: 0 };

  const ask = (/** @type {Partial<typeof query>} */ change) => {
    query = { ...query, offset: 0, ...change };
    reload();
  };
  /** @type {(heading: string, body: HTMLElement, action?: HTMLElement) => void} */
  const show = (heading, body, action) => {
    const buttons = h(
      "div",
      { class: "group" },
      button("close", () => dialog.close(), "Close"),
      action,
    );
    fill(dialog, h("h2", { id: "dialog-title" }, heading), body, buttons);
    dialog.showModal();
  };
  /** @type {(action: string, label: string, warning: string) => HTMLElement} */
  const confirmed = (action, label, warning) => {
    const act = async () => {
      dialog.close();
      await attempt(refusal, () => call(`/v1${path}/${action}`, { method: "POST" }));
      reload();
    };
    return button(action, () => show(`${label}?`, h("p", {}, warning), button("confirm", act, label)), label);
  };
  /** @type {(result: Result) => HTMLElement} */
  const reveal = ({ cluster }) => {
    const open = async () => show(`The answer of ${cluster}`, answer(await call(`/ui${path}/${cluster}`, { signal })));
    return button(`answer-${cluster}`, () => attempt(refusal, open), "Show answer");
  };

  const load = async () => {
    /** @type {{task: Task, results: Page<Result>}} */
    const { task, results } = await call(withQuery(`/ui${path}`, query), { signal });
    const { pending = 0, failed = 0, unknown = 0, expired = 0, cancelled = 0 } = task.counts;
    const again = unknown > 0 ? ` It may already have run at the ${number(unknown)} whose result is unknown.` : "";
    paint(title, [task.state, pending > 0, failed + unknown + expired + cancelled > 0, again], () => [
      h("h1", {}, `Task ${id}`),
      taskBadge(task.state, capital(task.state)),
      h(
        "div",
        { class: "group" },
        pending > 0 && confirmed("cancel", "Cancel the task", "It will not be sent where it is still waiting."),
        failed + unknown + expired + cancelled > 0 &&
          confirmed("retry", "Run again", `It runs again wherever it is neither done nor pending.${again}`),
      ),
    ]);
    paint(overview, task, () => [describe(task)]);
    paint(list, results, () => [
      results.total > 0 ? rows(results.rows, reveal) : h("p", { class: "empty" }, "No result matches."),
      pager(results, (offset) => ask({ offset })),
    ]);
  };
  const reload = loader(fault, load, signal);

  const tools = h(
    "div",
    { class: "tools" },
    searchBox("Search clusters", (search) => ask({ search })),
  );
  const trail = h("nav", { class: "trail", "aria-label": "Path" }, link("#/tasks", "Tasks"));
  const results = h("section", { class: "card" }, h("h2", {}, "Results"), tools, list);
  main.append(trail, title, fault, refusal, overview, results, dialog);
  every(reload, POLL_MILLIS, signal);
}

/** @param {Task} task */
const describe = (task) =>
  facts([
    ["Request", requestOf(task)],
    ["Results", tally(task)],
    ["Queued by", task.user],
    ["Queued at", date(task.created)],
    ["Waits for", task.ttl],
  ]);

/**
 * @param {Result[]} results
 * @param {(result: Result) => HTMLElement} reveal
 */
const rows = (results, reveal) =>
  table(
    ["Cluster", "State", "Code", "Took", "Attempt", "Outcome"],
    results.map((result) => {
      const answered = result.outcome === "answered";
      return [
        link(clusterHref(result.cluster), result.cluster),
        taskBadge(result.state, capital(result.state)),
        answered && String(result.code),
        answered && `${number(result.millis)} ms`,
        String(result.attempt),
        answered ? reveal(result) : capital(result.error ?? ""),
      ];
    }),
  );

/** @param {Result} result */
const answer = ({ body, bodyBase64, truncated }) =>
  h(
    "div",
    { class: "stack" },
    bodyBase64 && h("p", { class: "dim" }, "It is not text, so it is shown in base64."),
    truncated &&
      h("p", { class: "dim" }, "This is only its start. ", h("code", {}, "task get"), " prints all that is kept."),
    h("pre", { tabindex: 0 }, bodyBase64 ?? (body || "(empty)")),
  );
