// Signs in, keeps the frame of the page true, and shows the view that the address names.

import { call, explain, hasSession, session, signIn, signOut } from "./api.js";
import { showCluster } from "./cluster.js";
import { fill, find, h, paint } from "./dom.js";
import { feed } from "./feed.js";
import { showFleet } from "./fleet.js";
import { capital, refreshAges } from "./format.js";
import { showJoin } from "./join.js";
import { badge } from "./states.js";
import { showTask } from "./task.js";
import { showTasks } from "./tasks.js";
import { every } from "./timing.js";
import { attempt, button, copyable } from "./widgets.js";

/** @import { Fleet } from "./types.js" */

const [main, nav, account, outage] = [find("main"), find("header nav"), find("#account"), find("#outage")];
const SIGN_IN = /^#\/sign-in\/([\w-]+)/;

/** Ends with the session. */
const signedIn = new AbortController();
let view = new AbortController();

/** @param {string} title */
function clear(title) {
  view.abort();
  view = new AbortController();
  document.title = `${title} · clustercontroller`;
  fill(main);
  main.focus();
}

/**
 * @param {string} reason
 * @param {string} [heading]
 */
function showSignedOut(reason, heading = "Signed out") {
  if (signedIn.signal.aborted) return;
  signedIn.abort();
  clear(heading);
  for (const part of [nav, account, outage]) fill(part);
  const cause = h("p", { role: "alert" }, `${capital(reason.split("; ")[0] ?? "")}.`);
  const remedy = h("p", { class: "dim" }, "To sign in, run this where you have the fleet's credentials:");
  main.append(
    h("section", { class: "card gate" }, h("h1", {}, heading), cause, remedy, copyable("clustercontroller ui")),
  );
}

/** @param {Fleet} fleet */
function route(fleet) {
  const [, section = "", item = ""] = location.hash.split("/");
  const joins = fleet.role === "admin";
  const current = section === "tasks" || (section === "join" && joins) ? section : "";
  const sections = Object.entries({ "": "Fleet", tasks: "Tasks", ...(joins && { join: "Join a site" }) });
  fill(
    nav,
    ...sections.map(([path, label]) =>
      h("a", { href: `#/${path}`, "aria-current": path === current && "page" }, label),
    ),
  );
  clear(item || (sections.find(([path]) => path === current)?.[1] ?? ""));
  if (section === "clusters" && item) showCluster(main, item, view.signal);
  else if (section === "tasks" && item) showTask(main, item, view.signal);
  else if (current === "tasks") showTasks(main, view.signal);
  else if (current === "join") showJoin(main, fleet);
  else showFleet(main, fleet, view.signal);
}

/** @param {Fleet} fleet */
function showStatus({ user, role }) {
  paint(account, feed.isLive, () => [
    feed.isLive ? badge("good", "Live") : badge("quiet", "Connecting"),
    h("span", { class: "dim" }, user === role ? user : `${user} · ${role}`),
    button("sign-out", () => attempt(outage, signOut), "Sign out"),
  ]);
  const advice = "What you see may be out of date. If the root has restarted, run clustercontroller ui again.";
  paint(outage, feed.outage, () => [feed.outage && `${capital(feed.outage)}. ${advice}`]);
}

/** @param {KeyboardEvent} event */
function focusSearch(event) {
  const search = main.querySelector("input[type=search]");
  if (event.key !== "/" || event.target instanceof HTMLInputElement || !(search instanceof HTMLInputElement)) return;
  event.preventDefault();
  search.focus();
  search.select();
}

async function start() {
  const link = SIGN_IN.exec(location.hash)?.[1];
  if (link) {
    history.replaceState(null, "", "#/");
    // A link that is opened twice is no reason to turn away a browser that it has signed in.
    await signIn(link).catch((error) => (hasSession() ? undefined : Promise.reject(error)));
  }
  session.addEventListener("ended", (event) => event instanceof CustomEvent && showSignedOut(event.detail));
  if (!hasSession()) return showSignedOut("this browser has no session");
  /** @type {Fleet} */
  const fleet = await call("/v1/fleet");
  const { signal } = signedIn;
  addEventListener("hashchange", () => SIGN_IN.test(location.hash) || route(fleet), { signal });
  addEventListener("keydown", focusSearch, { signal });
  feed.addEventListener("status", () => showStatus(fleet), { signal });
  showStatus(fleet);
  route(fleet);
  every(refreshAges, 1000, signal);
  await feed.follow(signal);
}

// A link pasted into an open page changes only its fragment, and another tab may sign in as someone else.
addEventListener("hashchange", () => SIGN_IN.test(location.hash) && location.reload());
addEventListener("storage", () => location.reload());
start().catch((error) => showSignedOut(explain(error), "Cannot sign in"));
