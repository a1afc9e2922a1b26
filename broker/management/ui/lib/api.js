// The HTTP API. Paths are relative, so the UI also works behind a proxy's prefix.

import { parseJson } from "./json.js";
import { session } from "./session.js";

export class ApiError extends Error {
  /** `status` is 0 when the broker did not answer. */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** path`queues/${vhost}/${name}`, with each value encoded as one segment. */
export function path(literals, ...values) {
  return String.raw({ raw: literals }, ...values.map(encodeURIComponent));
}

/** A collection, narrowed to the chosen virtual host. */
export function scoped(collection) {
  return session.vhost === null ? collection : collection + path`/${session.vhost}`;
}

/** Make a request, and return the reply's `text` and `etag`. */
async function exchange(method, target, body, more) {
  // Browsers resolve dot segments, encoded or not: purging "." would delete the queue "contents".
  if (/\/\.\.?(\/|\?|$)/.test(target)) {
    throw new ApiError(400, "A browser cannot address something named “.” or “..”.");
  }
  const headers = {
    Authorization: session.authorization,
    "Content-Type": "application/json",
    "X-Requested-With": "leveret",
    ...more,
  };
  const response = await fetch(`api/${target}`, { method, headers, body }).catch(() => {
    throw new ApiError(0, "The broker does not answer.");
  });
  const text = await response.text();
  // A proxy that compresses a reply marks its ETag as weak, and If-Match takes only strong ones.
  if (response.ok) return { text, etag: response.headers.get("ETag")?.replace(/^W\//, "") };
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const { detail, reason } = isJson ? parseJson(text) : { reason: response.statusText };
  throw new ApiError(response.status, detail ?? reason);
}

/** Make a request and return the reply's text. */
export const send = async (method, target, body) => (await exchange(method, target, body)).text;

async function request(method, target, body, headers) {
  const { text } = await exchange(method, target, JSON.stringify(body), headers);
  return text ? parseJson(text) : null;
}

const REPORT = { Prefer: "return=representation" };
const withQuery = (target, query) => (query ? `${target}?${new URLSearchParams(query)}` : target);
const unchangedSince = (etag) => (etag ? { "If-Match": etag } : { "If-None-Match": "*" });

export const api = {
  get: (target, query) => request("GET", withQuery(target, query)),
  put: (target, body) => request("PUT", target, body),
  post: (target, body) => request("POST", target, body, REPORT),
  delete: (target, query) => request("DELETE", withQuery(target, query), undefined, REPORT),

  /** Something as it is now, with the `etag` to save it by. */
  async read(target) {
    const { text, etag } = await exchange("GET", target);
    return { ...parseJson(text), etag };
  },
  /** Replace only the version that has this `etag`. With none, only create. */
  save: (target, body, etag) => request("PUT", target, body, unchangedSince(etag)),
  /** The warnings for what `save` would do. It is refused as `save` would be. */
  async previewSave(target, body, etag) {
    return (await request("POST", `${target}/preview`, body, unchangedSince(etag))).warnings;
  },
};

export function basicAuthorization(user, password) {
  return `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)))}`;
}

export async function logIn(authorization) {
  const user = await request("GET", "whoami", undefined, { Authorization: authorization });
  session.begin(authorization, user);
  await loadVhosts();
}

export async function loadVhosts() {
  session.vhosts = (await api.get("vhosts", { columns: "name" })).map(({ name }) => name);
  dispatchEvent(new Event("vhostschange"));
}
