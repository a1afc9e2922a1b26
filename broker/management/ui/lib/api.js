// The HTTP API. Paths are relative, so the UI also works behind a proxy's prefix.

import { parseJson } from "./json.js";
import { keepFresh } from "./oauth.js";
import { session } from "./session.js";

const SILENT = "The broker does not answer.";
const STALE = "Your login cannot be renewed for now.";
const UNSURE = "No answer came, so this may or may not have been done. Check before you repeat it.";

export class ApiError extends Error {
  /** `status` is 0 when nothing answered. In an outage, a proxy or a follower may answer. */
  constructor(status, reason, isOutage = status === 0) {
    super(reason);
    this.status = status;
    this.isOutage = isOutage;
  }
}

const unanswered = new Set();

/** Give up the reads that still wait: a browser has only six connections for all requests. */
export function abandonReads() {
  for (const read of unanswered) read.abort();
}

/** path`queues/${vhost}/${name}`, with each value encoded as one segment. */
export function path(literals, ...values) {
  return String.raw({ raw: literals }, ...values.map(encodeURIComponent));
}

/** A collection, narrowed to the chosen virtual host. */
export function scoped(collection) {
  return session.vhost === null ? collection : collection + path`/${session.vhost}`;
}

/** Make a request, and return the reply's `text` and `etag`. A read changes nothing. */
async function exchange(method, target, body, more, options = {}) {
  const { isRead = method === "GET", signal, asStream } = options;
  // Browsers resolve dot segments, encoded or not: purging "." would delete the queue "contents".
  if (/\/\.\.?(\/|\?|$)/.test(target)) {
    throw new ApiError(400, "A browser cannot address something named “.” or “..”.");
  }
  if (!(await keepFresh())) throw new ApiError(0, STALE);
  const headers = {
    Authorization: session.authorization,
    "Content-Type": "application/json",
    "X-Requested-With": "leveret",
    ...more,
  };
  // Polls go on between a logout and the reload, and would count as failed logins.
  if (!headers.Authorization) throw new ApiError(403, "You are logged out.");
  const silence = (status) => new ApiError(status, isRead ? SILENT : UNSURE, true);
  const fail = () => Promise.reject(silence(0));
  const own = new AbortController();
  if (isRead) unanswered.add(own);
  const response = await fetch(`api/${target}`, {
    method,
    headers,
    body,
    signal: AbortSignal.any([own.signal, signal].filter(Boolean)),
  })
    .finally(() => unanswered.delete(own))
    .catch(fail);
  if (asStream && response.ok) return response.body;
  const text = await response.text().catch(fail);
  const { ok, status, statusText } = response;
  // A proxy that compresses a reply marks its ETag as weak, and If-Match takes only strong ones.
  if (ok) return { text, etag: response.headers.get("ETag")?.replace(/^W\//, "") };
  if (!response.headers.get("Content-Type")?.includes("json")) {
    throw status >= 502 ? silence(status) : new ApiError(status, statusText || `Status ${status}`);
  }
  const { error, detail, reason } = parseJson(text);
  if (error === "not_leader") throw new ApiError(status, `Not serving: ${reason}.`, true);
  throw new ApiError(status, detail ?? reason);
}

/** Make a request and return the reply's text. */
export const send = async (method, target, body) => (await exchange(method, target, body)).text;

async function request(method, target, body, headers, options) {
  const { text } = await exchange(method, target, JSON.stringify(body), headers, options);
  return text ? parseJson(text) : null;
}

const REPORT = { Prefer: "return=representation" };
const withQuery = (target, query) => (query ? `${target}?${new URLSearchParams(query)}` : target);
const unchangedSince = (etag) => (etag ? { "If-Match": etag } : { "If-None-Match": "*" });

/** A reply's bytes, as they come. */
export const download = (target, query, signal) =>
  exchange("GET", withQuery(target, query), undefined, {}, { signal, asStream: true });

export const api = {
  get: (target, query, signal) =>
    request("GET", withQuery(target, query), undefined, {}, { signal }),
  put: (target, body) => request("PUT", target, body),
  post: (target, body) => request("POST", target, body, REPORT),
  delete: (target, query) => request("DELETE", withQuery(target, query), undefined, REPORT),

  /** A POST that only asks, such as for a preview. */
  consult: (target, body, headers) => request("POST", target, body, headers, { isRead: true }),
  /** Something as it is now, with the `etag` to save it by. */
  async read(target) {
    const { text, etag } = await exchange("GET", target);
    return { ...parseJson(text), etag };
  },
  /** Replace only the version that has this `etag`. With none, only create. */
  save: (target, body, etag) => request("PUT", target, body, unchangedSince(etag)),
  /** The warnings for what `save` would do. It is refused as `save` would be. */
  async previewSave(target, body, etag) {
    return (await api.consult(`${target}/preview`, body, unchangedSince(etag))).warnings;
  },
};

export function basicAuthorization(user, password) {
  return `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)))}`;
}

/** With no `authorization`, the one that this tab remembers. */
export async function logIn(authorization) {
  const headers = authorization && { Authorization: authorization };
  const user = await request("GET", "whoami", undefined, headers);
  session.begin(authorization ?? session.authorization, user);
  await loadVhosts();
}

export async function loadVhosts() {
  noteVhosts(await api.get("status"));
}

export function noteVhosts({ vhosts: names, permitted }) {
  session.permitted = permitted;
  if (JSON.stringify(names) === JSON.stringify(session.vhosts)) return;
  session.vhosts = names;
  dispatchEvent(new Event("vhostschange"));
}
