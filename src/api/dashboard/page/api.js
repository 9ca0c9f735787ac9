// Calls to the root. The session's key is sent by this code alone; its other half is a cookie that no script sees.

const KEY = "clustercontroller-session";

/** Fires `ended`, with the reason as its detail, when only a new link can help. */
export const session = new EventTarget();

export const hasSession = () => localStorage.getItem(KEY) !== null;

/** @param {unknown} error */
export const explain = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} reason */
function end(reason) {
  session.dispatchEvent(new CustomEvent("ended", { detail: reason }));
  return new Error(reason);
}

/** @typedef {{method?: string, body?: unknown, signal?: AbortSignal, link?: string}} Options */

/**
 * A reply that is 2xx. Any other is thrown, in the root's words.
 * @param {string} path
 * @param {Options} options
 */
export async function send(path, { method = "GET", body, signal, link } = {}) {
  const headers = { authorization: link ? `Link ${link}` : `Session ${localStorage.getItem(KEY)}` };
  const asked = fetch(path, {
    method,
    headers,
    signal,
    body: JSON.stringify(body),
    cache: "no-store",
    redirect: "manual",
  });
  const response = await asked.catch(() => {
    throw new Error("the root does not answer");
  });
  if (response.ok) return response;
  if (response.type === "opaqueredirect") throw end("another root leads now");
  const problem = await response.json().catch(() => ({ error: `the root answered ${response.status}` }));
  throw response.status === 401 ? end(problem.error) : new Error(problem.error);
}

/**
 * @param {string} path
 * @param {Options} [options]
 */
export const call = async (path, options) => (await send(path, options)).json();

/**
 * @param {string} path
 * @param {Record<string, string | number>} query
 */
export const withQuery = (path, query) =>
  `${path}?${new URLSearchParams(Object.entries(query).map(([name, value]) => [name, String(value)]))}`;

/** @param {string} link */
export async function signIn(link) {
  localStorage.setItem(KEY, (await call("/ui/session", { method: "POST", link })).key);
}

export async function signOut() {
  await send("/ui/session", { method: "DELETE" });
  localStorage.removeItem(KEY);
  end("you have signed out");
}
