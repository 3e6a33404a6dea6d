// npm's oidc-provider for oidc.py. Each line of input is its new settings, and is answered by a line.
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";

const installed = createRequire(new URL("../../web/", import.meta.url));
const { default: Provider } = await import(installed.resolve("oidc-provider"));

const FORM = `<!doctype html><title>Sign in</title><link rel="icon" href="data:,">
<form method="post"><label>User <input name="login" autofocus></label>
<button>Sign in</button> <button name="cancel" value="1">Cancel</button></form>`;

const keys = new Map();

function keyNamed(kid) {
  if (!keys.has(kid)) {
    const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
    keys.set(kid, { ...privateKey.export({ format: "jwk" }), kid });
  }
  return keys.get(kid);
}

// Nobody is asked for consent.
async function loadExistingGrant({ oidc }) {
  const grant = new oidc.provider.Grant({
    clientId: oidc.client.clientId,
    accountId: oidc.session.accountId,
  });
  grant.addOIDCScope(oidc.params.scope);
  await grant.save();
  return grant;
}

// Sessions and codes are kept by the module, so they outlive a change of settings.
function configure({ issuer, client, accounts, keyIds, requiresPkce, hasClaimsInIdToken }) {
  const provider = new Provider(issuer, {
    clients: [client],
    clientAuthMethods: [client.token_endpoint_auth_method],
    jwks: { keys: keyIds.map(keyNamed) },
    claims: { openid: ["sub"], email: ["email", "email_verified"], groups: ["groups"] },
    conformIdTokenClaims: !hasClaimsInIdToken,
    cookies: { keys: [client.client_id] },
    features: { devInteractions: { enabled: false } },
    pkce: { required: () => requiresPkce },
    ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, Session: 600 },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => Object.values(accounts).find((account) => account.sub === sub),
    }),
    loadExistingGrant,
    renderError(context, out) {
      context.body = out;
    },
  });
  const serveProtocol = provider.callback();
  return async (request, response) => {
    if (!request.url.startsWith("/interaction/")) return serveProtocol(request, response);
    const form = new URLSearchParams(await text(request));
    const account = accounts[form.get("login")];
    if (form.has("cancel"))
      return provider.interactionFinished(request, response, { error: "access_denied" });
    if (account)
      return provider.interactionFinished(request, response, { login: { accountId: account.sub } });
    response.setHeader("Content-Type", "text/html").end(FORM);
  };
}

let serve;
const server = createServer((request, response) =>
  serve(request, response).catch((error) => response.writeHead(400).end(String(error))),
);
for await (const line of createInterface({ input: process.stdin })) {
  const settings = JSON.parse(line);
  serve = configure(settings);
  if (!server.listening)
    await new Promise((done) => server.listen(settings.port, "127.0.0.1", done));
  console.log("ready");
}
process.exit(0);
