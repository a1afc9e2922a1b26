// Who is logged in to this tab, and which virtual host they are looking at.

import { endGrant, hasGrant } from "./oauth.js";

const IMPLIED_BY = {
  management: ["policymaker", "monitoring", "administrator"],
  policymaker: ["administrator"],
  monitoring: ["administrator"],
};

/** The time counts from the login, through reloads. It is polled, as timers stop during sleep. */
function endAfter(lifetimeMs) {
  const since = Number(sessionStorage.getItem("since") ?? Date.now());
  sessionStorage.setItem("since", since);
  setInterval(() => Date.now() >= since + lifetimeMs && session.end(), 1000);
}

export const session = {
  /** The reply to /api/whoami. */
  user: null,
  /** The names of the virtual hosts that the user can see. */
  vhosts: [],
  /** Those in which it has permissions too. */
  permitted: [],

  get authorization() {
    return sessionStorage.getItem("authorization");
  },

  /** The chosen virtual host, or null for all of them. */
  get vhost() {
    const chosen = sessionStorage.getItem("vhost");
    return this.vhosts.includes(chosen) ? chosen : null;
  },

  set vhost(name) {
    sessionStorage.setItem("vhost", name);
  },

  /** The virtual host for pages and forms that need exactly one. */
  get oneVhost() {
    const names = this.permitted.length ? this.permitted : this.vhosts;
    return this.vhost ?? (names.includes("/") ? "/" : names[0]);
  },

  /** Whether to offer what needs `tag`. The broker, not this, enforces it. */
  may(tag = "management") {
    return [tag, ...(IMPLIED_BY[tag] ?? [])].some((held) => this.user.tags.includes(held));
  },

  /** Whether to offer to end a job or a connection of `owner`. */
  mayManage(owner) {
    return owner === this.user.name || this.may("administrator");
  },

  /** Whether to offer a new queue or exchange. */
  get mayDeclare() {
    return this.permitted.includes(this.oneVhost);
  },

  begin(authorization, user) {
    sessionStorage.setItem("authorization", authorization);
    this.user = user;
    if (user.login_session_timeout) endAfter(user.login_session_timeout * 60_000);
  },

  /** The login form then shows `farewell`. */
  end(farewell = hasGrant() && "Your login has expired.") {
    sessionStorage.clear();
    if (farewell) sessionStorage.setItem("farewell", farewell);
    location.reload();
  },

  takeFarewell() {
    const message = sessionStorage.getItem("farewell");
    sessionStorage.removeItem("farewell");
    return { message };
  },

  /** At the provider too, or else the next click would log the same person in again. */
  async logOut() {
    if (!hasGrant()) return session.end();
    const ending = endGrant();
    sessionStorage.clear();
    try {
      const url = await ending;
      return url ? location.assign(url) : session.end();
    } catch {
      return session.end("You are logged out here, but the provider could not be told.");
    }
  },
};
