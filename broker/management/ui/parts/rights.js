// Leaves out the controls that the broker would refuse. The broker, not this, enforces its rules.
//
// A control names what it needs in `data-needs`, and forms.css hides it while its page lacks any of
// that. So no part has to wait for the rights, or be drawn again when they change.

import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { live } from "../lib/live.js";

/** `has` says for some needs whether they are met. */
export function meeting(has) {
  const lacks = Object.keys(has).filter((need) => !has[need]);
  return h("span", { hidden: true, "data-lacks": lacks.join(" ") });
}

/** The user's rights to the queue or exchange that the page is about. */
export function rightsTo(vhost, name) {
  const region = live(() => api.get(path`rights/${vhost}`, { name }), meeting);
  region.hidden = true;
  return region;
}
