// The page's copy of the fleet, which the root keeps current over one connection.

import { explain, send } from "./api.js";
import { setClock } from "./format.js";
import { RETRY_MILLIS, pause } from "./timing.js";

/** @import { Cluster, Line } from "./types.js" */

/** The root sends a line at least every 10 s. */
const SILENCE_MILLIS = 25_000;
/** A browser opens only six connections to one root, so a tab that nobody looks at gives its own up. */
const HIDDEN_MILLIS = 10_000;

/** Fires `change`, whose detail is the names that changed or `null` for all, and `status`. */
class Feed extends EventTarget {
  /** @type {Map<string, Cluster>} */
  clusters = new Map();
  /** Grows whenever a name comes or goes. */
  membership = 0;
  /** Why the copy may be out of date, if it may. */
  outage = "";
  isLive = false;

  /** @param {AbortSignal} signal */
  async follow(signal) {
    while (!signal.aborted) {
      const [connection, attempt] = [new AbortController(), new AbortController()];
      const listening = { signal: attempt.signal };
      signal.addEventListener("abort", () => connection.abort(), listening);
      // A page that is kept for the Back button runs no timers, and would hold its connection for a minute.
      addEventListener("pagehide", () => connection.abort(), listening);
      /** @type {number | undefined} */
      let unseen;
      const watchVisibility = () => {
        clearTimeout(unseen);
        if (document.hidden) unseen = setTimeout(() => connection.abort(), HIDDEN_MILLIS);
      };
      document.addEventListener("visibilitychange", watchVisibility, listening);
      watchVisibility();
      // A feed that ends cleanly does so for a change of rights, which the next one shows or explains.
      const outage = await this.#read(connection).then(() => "", explain);
      clearTimeout(unseen);
      attempt.abort();
      if (signal.aborted) break;
      this.#report(false, document.hidden ? "" : outage);
      if (document.hidden)
        await new Promise((seen) => document.addEventListener("visibilitychange", seen, { once: true }));
      else if (outage) await pause(RETRY_MILLIS);
    }
    this.clusters = new Map();
    this.membership += 1;
  }

  /** @param {AbortController} connection */
  async #read(connection) {
    const watch = () => setTimeout(() => connection.abort(), SILENCE_MILLIS);
    let watchdog = watch();
    try {
      const { body } = await send("/ui/feed", { signal: connection.signal });
      const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
      // The old copy stays on show until the new one is whole.
      const clusters = new Map();
      for (let rest = ""; reader;) {
        const { value, done } = await reader.read().catch(() => {
          throw new Error("the connection to the root broke");
        });
        if (done) return;
        clearTimeout(watchdog);
        watchdog = watch();
        const lines = (rest + value).split("\n");
        rest = lines.pop() ?? "";
        for (const line of lines) this.#apply(clusters, JSON.parse(line));
      }
    } finally {
      clearTimeout(watchdog);
    }
  }

  /**
   * @param {Map<string, Cluster>} clusters
   * @param {Line} line
   */
  #apply(clusters, line) {
    setClock(line.now);
    if (line.gone.length > 0 || line.clusters.some(({ name }) => !clusters.has(name))) this.membership += 1;
    for (const cluster of line.clusters) clusters.set(cluster.name, cluster);
    for (const name of line.gone) clusters.delete(name);
    const names = [...line.clusters.map(({ name }) => name), ...line.gone];
    if (clusters === this.clusters) {
      if (names.length > 0) this.dispatchEvent(new CustomEvent("change", { detail: names }));
    } else if (!line.more) {
      this.clusters = clusters;
      this.membership += 1;
      this.#report(true, "");
      this.dispatchEvent(new CustomEvent("change", { detail: null }));
    }
  }

  /**
   * @param {boolean} isLive
   * @param {string} outage
   */
  #report(isLive, outage) {
    Object.assign(this, { isLive, outage });
    this.dispatchEvent(new Event("status"));
  }

  /** Waits until the copy is current, and throws the cause if the next try does not make it so. */
  async current() {
    if (!this.isLive) await new Promise((heard) => this.addEventListener("status", heard, { once: true }));
    if (this.outage) throw new Error(this.outage);
  }

  /**
   * @param {(name: string) => boolean} matters
   * @param {() => void} listener
   * @param {AbortSignal} signal
   */
  watch(matters, listener, signal) {
    const filter = (/** @type {Event} */ event) => {
      if (event instanceof CustomEvent && (event.detail?.some(matters) ?? true)) listener();
    };
    this.addEventListener("change", filter, { signal });
  }
}

export const feed = new Feed();
