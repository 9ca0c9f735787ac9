// Calls to the root. The session's key is sent by this code alone; its other half is a cookie that no script sees.

const KEY = "clustercontroller-session";
/** Longer than the root takes to give up on its store. A call that hung for ever would stop its view's updates. */
const CALL_MILLIS = 30_000;

/** Fires `ended`, with the reason as its detail, when only a new sign-in can help. */
export const session = new EventTarget();

export const hasSession = () => localStorage.getItem(KEY) !== null;

/** The root's own answer that it will not do something. */
class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   * @param {string} [code]
   */
  constructor(status, reason, code) {
    super(reason);
    this.status = status;
    this.code = code;
  }
}

/** @param {unknown} error */
export const explain = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Whether the same call may succeed a moment later.
 * @param {unknown} error
 */
export const isTransient = (error) => !(error instanceof Refusal) || error.status === 429 || error.status >= 500;

/**
 * Whether the object does not exist, or is no longer the user's to see.
 * @param {unknown} error
 */
export const isNotFound = (error) => error instanceof Refusal && error.status === 404;

/**
 * Whether the root would do it if it were asked again with `yes`.
 * @param {unknown} error
 */
export const isUnconfirmed = (error) => error instanceof Refusal && error.code === "unconfirmed";

/** @param {string} reason */
const end = (reason) => session.dispatchEvent(new CustomEvent("ended", { detail: reason }));

/** @typedef {{method?: string, body?: unknown, signal?: AbortSignal, link?: string, isPublic?: boolean}} Options */

/**
 * A reply that is 2xx. Any other is thrown, in the root's words.
 * @param {string} path
 * @param {Options} options
 */
export async function send(path, { method = "GET", body, signal, link, isPublic } = {}) {
  const authorization = link ? `Link ${link}` : `Session ${localStorage.getItem(KEY)}`;
  const asked = fetch(path, {
    method,
    headers: isPublic ? {} : { authorization },
    signal,
    body: JSON.stringify(body),
    cache: "no-store",
    redirect: "manual",
  });
  const response = await asked.catch(() => {
    throw new Error("the root does not answer");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => null);
  const refusal =
    response.type === "opaqueredirect"
      ? new Refusal(401, "another root leads now")
      : new Refusal(response.status, problem?.error ?? `the root answered ${response.status}`, problem?.code);
  if (refusal.status === 401 && !link && !isPublic) end(refusal.message);
  throw refusal;
}

/**
 * @param {string} path
 * @param {Options} [options]
 */
export async function call(path, options = {}) {
  const signal = AbortSignal.any([AbortSignal.timeout(CALL_MILLIS), ...(options.signal ? [options.signal] : [])]);
  return (await send(path, { ...options, signal })).json().catch(() => {
    throw new Error("the root's answer broke off");
  });
}

/**
 * @param {string} path
 * @param {Record<string, string | number>} query
 */
export const withQuery = (path, query) =>
  `${path}?${new URLSearchParams(Object.entries(query).map(([name, value]) => [name, String(value)]))}`;

/**
 * @param {string} path
 * @param {Options} proof
 */
export async function signIn(path, proof) {
  localStorage.setItem(KEY, (await call(path, { method: "POST", ...proof })).key);
}

/** Does not wait for the root: the cookie opens nothing without the key, so forgetting the key is enough. */
export function signOut() {
  send("/ui/session", { method: "DELETE" }).catch(() => {});
  localStorage.removeItem(KEY);
  end("you have signed out");
}

// Another tab has signed out, or signed in as someone who may be another user.
addEventListener("storage", () => (hasSession() ? location.reload() : end("you have signed out")));
