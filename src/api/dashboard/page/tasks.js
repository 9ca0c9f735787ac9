// The queued tasks, newest first.

import { call, withQuery } from "./api.js";
import { h, paint } from "./dom.js";
import { age, capital, count, number } from "./format.js";
import { taskBadge } from "./states.js";
import { every } from "./timing.js";
import { alertBox, link, loader, pager, table } from "./widgets.js";

/** @import { Page, Task, TaskState } from "./types.js" */

export const POLL_MILLIS = 1000;

/** @param {Task} task */
export const isAction = ({ destination }) => destination === "action";

/** @param {Task} task */
export function requestOf(task) {
  const { destination, method, path, query } = task;
  // An action's method is always the same, and its query holds only its time limit.
  const words = isAction(task) ? [path.slice(1)] : [method, query ? `${path}?${query}` : path];
  return h("code", {}, [destination, ...words].join(" "));
}

/** @param {Task} task */
export function tally({ counts }) {
  const pairs = /** @type {[TaskState, number][]} */ (Object.entries(counts)).filter(([, size]) => size > 0);
  return h("span", { class: "tally" }, ...pairs.map(([state, size]) => taskBadge(state, `${number(size)} ${state}`)));
}

/**
 * @param {HTMLElement} main
 * @param {AbortSignal} signal
 */
export function showTasks(main, signal) {
  const [total, fault, list] = [h("p", { class: "dim" }), alertBox(), h("section", { class: "card" })];
  main.append(h("div", { class: "title" }, h("h1", {}, "Tasks"), total), fault, list);
  let offset = 0;
  const turn = (/** @type {number} */ to) => {
    offset = to;
    reload();
  };
  const load = async () => {
    /** @type {Page<Task>} */
    const page = await call(withQuery("/ui/tasks", { offset }), { signal });
    paint(total, page.total, () => [count(page.total, "task")]);
    paint(list, page, () => [page.total > 0 ? rows(page.rows) : none(), pager(page, turn)]);
  };
  const reload = loader(fault, load, signal);
  every(reload, POLL_MILLIS, signal);
}

const none = () =>
  h("p", { class: "empty" }, "No tasks yet. Queue one with ", h("code", {}, "clustercontroller request --queue"), ".");

/** @param {Task[]} tasks */
const rows = (tasks) =>
  table(
    ["Task", "State", "Request", "Results", "By", "Age"],
    tasks.map((task) => [
      link(`#/tasks/${task.id}`, task.id),
      taskBadge(task.state, capital(task.state)),
      requestOf(task),
      tally(task),
      task.user,
      age(task.created),
    ]),
  );
