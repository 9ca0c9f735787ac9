// Signs in, keeps the frame of the page true, and shows the view that the address names.

import { call, explain, hasSession, isTransient, session, signIn, signOut } from "./api.js";
import { showApp } from "./app.js";
import { showApps } from "./apps.js";
import { showCluster } from "./cluster.js";
import { fill, find, h, paint } from "./dom.js";
import { feed } from "./feed.js";
import { showFleet } from "./fleet.js";
import { capital, refreshAges } from "./format.js";
import { showJoin } from "./join.js";
import * as login from "./login.js";
import { badge } from "./states.js";
import { showTask } from "./task.js";
import { showTasks } from "./tasks.js";
import { RETRY_MILLIS, every, pause } from "./timing.js";
import { showVersions } from "./versions.js";
import { alertBox, attempt, button, cause, copyable } from "./widgets.js";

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
  const why = h("p", { role: "alert" }, cause(reason));
  const remedy = h("p", { class: "dim" }, "To sign in, run this where you have the fleet's credentials:");
  main.append(
    h("section", { class: "card gate" }, h("h1", {}, heading), why, remedy, copyable("clustercontroller ui")),
  );
  login.isOffered().then((isOffered) => {
    if (!isOffered) return;
    const fault = alertBox();
    const offer = button("login", () => attempt(fault, login.begin), "Sign in with your company's account");
    offer.classList.add("primary");
    remedy.before(offer, fault);
    fill(remedy, "Or run this where you have the fleet's credentials:");
    offer.focus();
  });
}

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** @param {Fleet} fleet */
function route(fleet) {
  const [, section = "", item = "", detail = ""] = location.hash.split("/").map(decoded);
  const joins = fleet.role === "admin";
  const sections = Object.entries({
    "": "Fleet",
    apps: "Apps",
    tasks: "Tasks",
    versions: "Versions",
    ...(joins && { join: "Join a site" }),
  });
  const current = sections.some(([path]) => path === section) ? section : "";
  fill(
    nav,
    ...sections.map(([path, label]) =>
      h("a", { href: `#/${path}`, "aria-current": path === current && "page" }, label),
    ),
  );
  clear(item || (sections.find(([path]) => path === current)?.[1] ?? ""));
  if (section === "clusters" && item) showCluster(main, item, view.signal);
  else if (section === "apps" && item) showApp(main, item, detail, view.signal);
  else if (current === "apps") showApps(main, view.signal);
  else if (section === "tasks" && item) showTask(main, item, view.signal);
  else if (current === "tasks") showTasks(main, view.signal);
  else if (current === "versions") showVersions(main, fleet, view.signal);
  else if (current === "join") showJoin(main, fleet, view.signal);
  else showFleet(main, fleet, section === "search" ? item : "", view.signal);
}

/**
 * @param {Fleet | undefined} fleet Unknown until the root has answered.
 * @param {string} fault
 */
function showStatus(fleet, fault) {
  const who = fleet && (fleet.user === fleet.role ? fleet.user : `${fleet.user} · ${fleet.role}`);
  paint(account, [feed.isLive, who, hasSession()], () => [
    feed.isLive ? badge("good", "Live") : badge("quiet", "Connecting"),
    who && h("span", { class: "dim" }, who),
    hasSession() && button("sign-out", signOut, "Sign out"),
  ]);
  const state = fleet ? "What you see may be out of date." : "The page keeps trying.";
  const text = fault && `${capital(fault)}. ${state} If the root has restarted, run clustercontroller ui again.`;
  paint(outage, text, () => [text]);
}

/**
 * Repeats a call that the page cannot start without, until the root answers or refuses it.
 * @template T
 * @param {() => Promise<T>} work
 */
async function persist(work) {
  for (let fault = ""; ; await pause(RETRY_MILLIS)) {
    signedIn.signal.throwIfAborted();
    showStatus(undefined, fault);
    try {
      return await work();
    } catch (error) {
      if (!isTransient(error)) throw error;
      fault = explain(error);
    }
  }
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
  if (link) history.replaceState(null, "", "#/");
  /** Why the sign-in did not work. Until an earlier session proves good, that is what the person needs to hear. */
  let refusal = "";
  const turnAway = (/** @type {string} */ reason) =>
    refusal ? showSignedOut(refusal, "Cannot sign in") : showSignedOut(reason);
  session.addEventListener("ended", (event) => event instanceof CustomEvent && turnAway(event.detail));
  if (link) refusal = await persist(() => signIn("/ui/session", { link })).then(() => "", explain);
  else if (login.isReturning()) refusal = await login.finish().then(() => "", explain);
  if (!hasSession()) return turnAway("this browser has no session");
  /** @type {Fleet} */
  const fleet = await persist(() => call("/v1/fleet"));
  const { signal } = signedIn;
  signal.throwIfAborted();
  addEventListener("hashchange", () => SIGN_IN.test(location.hash) || route(fleet), { signal });
  addEventListener("keydown", focusSearch, { signal });
  feed.addEventListener("status", () => showStatus(fleet, feed.outage), { signal });
  showStatus(fleet, "");
  route(fleet);
  if (refusal) {
    const text = `${cause(refusal)} You are still signed in as ${fleet.user}, from before.`;
    main.prepend(h("p", { class: "notice warn", role: "alert" }, text));
    refusal = "";
  }
  every(refreshAges, 1000, signal);
  await feed.follow(signal);
}

// A link pasted into an open page changes only its fragment.
addEventListener("hashchange", () => SIGN_IN.test(location.hash) && location.reload());
start().catch((error) => showSignedOut(explain(error), "Cannot sign in"));
