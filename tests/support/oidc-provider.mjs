// A certified OpenID Connect provider on a free loopback port, which it prints.
// Anyone may log in, by any name. Whose name begins with "admin" is an administrator.
//
// Usage: node oidc-provider.mjs FOLDER_WITH_NODE_MODULES PRIVATE_JWK
// A test registers its own client with POST /reg, and reads GET /test/events.

import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";

const [folder, jwk] = process.argv.slice(2);
const { default: Provider } = await import(createRequire(`${folder}/`).resolve("oidc-provider"));

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
// Not the broker's host name, so that a browser takes it for another site.
const issuer = `http://localhost:${server.address().port}`;

const events = [];
const page = (form) => `<!doctype html><link rel="icon" href="data:,"><h1>Provider</h1>${form}`;

const provider = new Provider(issuer, {
  jwks: { keys: [JSON.parse(jwk)] },
  // The default, "none", needs HTTPS.
  cookies: { keys: ["for tests"], long: { sameSite: "lax" } },
  pkce: { required: () => true },
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  extraTokenClaims: (_, { accountId }) => ({ roles: accountId.startsWith("admin") ? ["ops"] : [] }),
  issueRefreshToken: (_, client) => client.grantTypeAllowed("refresh_token"),
  clientBasedCORS: (_, origin, client) => client.redirectUris[0].startsWith(`${origin}/`),
  ttl: { AccessToken: 3600 },
  features: {
    devInteractions: { enabled: false },
    registration: {
      enabled: true,
      idFactory: ({ oidc }) => oidc.body.client_id,
      secretFactory: ({ oidc }) => oidc.body.client_secret,
    },
    revocation: { enabled: true },
    rpInitiatedLogout: {
      logoutSource(context, form) {
        const button = '<button form="op.logoutForm" name="logout" value="yes">Sign out</button>';
        context.body = page(form + button);
      },
    },
    resourceIndicators: {
      useGrantedResource: () => true,
      getResourceServerInfo: () => ({ audience: "rabbitmq", scope: "mq", accessTokenFormat: "jwt" }),
    },
  },
});
provider.on("grant.success", ({ oidc }) => events.push([oidc.client.clientId, oidc.params.grant_type]));
provider.on("server_error", (_, error) => console.error(error));
provider.on("grant.revoked", ({ oidc }) => events.push([oidc.client?.clientId, "revoked"]));

async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    const controls = '<button>Sign in</button><button name="cancel">Cancel</button>';
    return response.end(page(`<form method="post"><input name="account">${controls}</form>`));
  }
  const form = new URLSearchParams(await text(request));
  if (form.has("cancel")) {
    const refusal = { error: "access_denied", error_description: "<b>you</b> cancelled" };
    return provider.interactionFinished(request, response, refusal);
  }
  const accountId = form.get("account");
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  if (params.resource) grant.addResourceScope(params.resource, "mq");
  const result = { login: { accountId }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const standard = provider.callback();
server.on("request", (request, response) => {
  if (request.url.startsWith("/interaction/")) interact(request, response);
  else if (request.url === "/test/events") response.end(JSON.stringify(events));
  else standard(request, response);
});
console.log(issuer);
