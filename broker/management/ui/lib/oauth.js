// Logging in by OpenID Connect. The broker talks to the provider, and this tab keeps the state.

const RETRY_MS = 5000;
const PATIENCE_MS = 15_000;
const CALLBACK = "#login?";

const recall = (key) => JSON.parse(sessionStorage.getItem(key));
const keep = (key, value) => sessionStorage.setItem(key, JSON.stringify(value));

/** What it throws has `isFinal` if asking again would not help. */
async function step(name, values) {
  const response = await fetch(`api/auth/oauth/${name}`, {
    method: "POST",
    headers: { "Content-Type": "application/json", "X-Requested-With": "leveret" },
    body: JSON.stringify({ ...values, home: new URL(".", location).href }),
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (answer && response.ok) return answer;
  const error = new Error(answer?.reason ?? "The broker does not answer.");
  throw Object.assign(error, { isFinal: response?.status < 500 });
}

/** The providers to offer, and whether to offer the password form. */
export async function waysIn() {
  const told = await fetch("api/auth")
    .then((response) => response.json())
    .catch(() => ({}));
  const providers = Object.values(told.oauth_resource_servers ?? {});
  return { providers, takesPasswords: !told.oauth_disable_basic_auth };
}

export async function goToProvider(resource) {
  const { url, ...secrets } = await step("begin", { resource });
  keep("attempt", { ...secrets, resource, page: location.hash });
  location.assign(url);
}

export const isBackFromProvider = () => location.hash.startsWith(CALLBACK);

/** Resolves to the Authorization header. An answer counts once, and only in the tab that asked. */
export async function finishLogin() {
  const answer = Object.fromEntries(new URLSearchParams(location.hash.slice(CALLBACK.length)));
  const { state, page, ...attempt } = recall("attempt") ?? {};
  sessionStorage.removeItem("attempt");
  history.replaceState(null, "", page || "#/");
  if (!state || answer.state !== state) throw new Error("That login did not begin in this tab.");
  if (answer.error) {
    throw new Error(`The provider refused the login: ${answer.error_description ?? answer.error}`);
  }
  const tokens = await step("finish", { ...attempt, code: answer.code, issuer: answer.iss });
  return adopt({ resource: attempt.resource }, tokens);
}

function adopt(grant, { access_token, lifetime_ms, ...others }) {
  const after = (share) => lifetime_ms && Date.now() + share * lifetime_ms;
  keep("grant", { ...grant, ...others, renewAt: after(0.6), endsAt: after(0.95) });
  return `Bearer ${access_token}`;
}

let renewal = null;

async function renew(grant) {
  const { resource, refresh_token } = grant;
  const isCurrent = () => recall("grant")?.refresh_token === refresh_token;
  try {
    const tokens = await step("renew", { resource, refresh_token });
    if (isCurrent()) sessionStorage.setItem("authorization", adopt(grant, tokens));
  } catch ({ isFinal }) {
    if (isCurrent()) keep("grant", { ...grant, renewAt: isFinal ? null : Date.now() + RETRY_MS });
  }
}

/**
 * Call it before each request, as no timer runs during sleep. It waits only if the token has run
 * out, and resolves to false if that is so and a later try may yet renew it.
 */
export async function keepFresh() {
  const mayRenew = (grant) => Boolean(grant?.refresh_token && grant.renewAt);
  const hasRunOut = (grant) => mayRenew(grant) && Date.now() >= grant.endsAt;
  const grant = recall("grant");
  if (mayRenew(grant) && Date.now() >= grant.renewAt) {
    renewal ??= renew(grant).finally(() => (renewal = null));
  }
  if (hasRunOut(grant)) await renewal;
  return !hasRunOut(recall("grant"));
}

export const hasGrant = () => recall("grant") !== null;
export const forgetGrant = () => sessionStorage.removeItem("grant");

/** Revoke this tab's tokens. Resolves to where the provider ends its own session, if anywhere. */
export async function endGrant() {
  const grant = recall("grant");
  forgetGrant();
  return grant && (await step("end", grant)).url;
}
