// Single sign-on: the trip to the identity provider, and the return with a code.

import { call, signIn } from "./api.js";

const FLOW = "clustercontroller-login";
const redirectUri = `${location.origin}/`;

/** Whether the root has an identity provider. One that does not answer is taken to have none. */
export const isOffered = () =>
  call("/ui/login", { isPublic: true }).then(
    ({ singleSignOn }) => singleSignOn === true,
    () => false,
  );

export async function begin() {
  const { url, state, verifier } = await call("/v1/login/browser", {
    method: "POST",
    body: { redirectUri },
    isPublic: true,
  });
  sessionStorage.setItem(FLOW, JSON.stringify({ state, verifier, page: location.hash }));
  location.assign(url);
}

export const isReturning = () => new URLSearchParams(location.search).has("state");

export async function finish() {
  const [query, flow] = [new URLSearchParams(location.search), JSON.parse(sessionStorage.getItem(FLOW) ?? "{}")];
  sessionStorage.removeItem(FLOW);
  history.replaceState(null, "", `/${flow.page ?? ""}`);
  // Otherwise any page could sign this browser in as somebody else.
  if (query.get("state") !== flow.state) throw new Error("this sign-in was not begun in this tab");
  const code = query.get("code");
  if (!code) throw new Error(`the identity provider refuses: ${query.get("error_description") ?? query.get("error")}`);
  await signIn("/ui/login", { body: { browser: { code, verifier: flow.verifier, redirectUri } }, isPublic: true });
}
