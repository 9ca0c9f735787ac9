// A real OpenID provider, with the library's own pages for signing in, which take any password.
//
//   provider.js FOLDER PORT REDIRECT_URI...
//
// FOLDER has tls.crt and tls.key, the signing key in sign.key, and people.json, which is read for each call. Each token
// that it grants is added to `issued` there. It runs in the folder that `install` prints, where the library is.

import { createPrivateKey } from "node:crypto";
import { appendFileSync, readFileSync } from "node:fs";
import { createServer } from "node:https";
import { createRequire } from "node:module";
import process from "node:process";

const { Provider } = await import(createRequire(`${process.cwd()}/`).resolve("oidc-provider"));
const [folder, port, ...redirects] = process.argv.slice(2);
const read = (name) => readFileSync(`${folder}/${name}`, "utf8");

const provider = new Provider(`https://127.0.0.1:${port}`, {
  clients: [
    {
      client_id: "fleet",
      client_secret: "test only: +&%",
      redirect_uris: redirects,
      grant_types: ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"],
    },
  ],
  jwks: { keys: [createPrivateKey(read("sign.key")).export({ format: "jwk" })] },
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  features: { deviceFlow: { enabled: true } },
  pkce: { required: () => true },
  rotateRefreshToken: true,
  findAccount(_, sub) {
    const groups = JSON.parse(read("people.json"))[sub];
    return groups && { accountId: sub, claims: () => ({ sub, email: `${sub}@example.com`, groups }) };
  },
});
provider.on("grant.success", ({ body }) => {
  const tokens = [body.id_token, body.access_token, body.refresh_token].filter(Boolean);
  appendFileSync(`${folder}/issued`, `${tokens.join("\n")}\n`);
});
createServer({ cert: read("tls.crt"), key: read("tls.key") }, provider.callback()).listen(port, "127.0.0.1");
