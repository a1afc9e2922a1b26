// Addresses look like #/queues/VHOST/NAME?filter=text, so that every view can be linked to.

import { path } from "./api.js";

/** route`queues/${vhost}/${name}` is the address of that page. */
export const route = (...template) => `#/${path(...template)}`;

export function go(address) {
  location.hash = address;
}

const address = () => location.hash.replace(/^#\/?/, "").split("?");

/** Text that was typed by hand or cut short may have a bare %, which stands for itself. */
export function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** The page whose `route` fits the address, with the values of its `:parameters`; or null. */
export function match(pages) {
  const segments = address()[0].split("/");
  for (const page of pages) {
    const pattern = page.route.split("/");
    const fits = (part, index) => part.startsWith(":") || part === segments[index];
    if (pattern.length !== segments.length || !pattern.every(fits)) continue;
    const values = pattern.flatMap((part, index) =>
      part.startsWith(":") ? [[part.slice(1), decode(segments[index])]] : [],
    );
    return { page, params: Object.fromEntries(values) };
  }
  return null;
}

export const section = () => address()[0].split("/")[0];
export const query = () => Object.fromEntries(new URLSearchParams(address()[1]));

/** Record a view's state in the address, without navigating. Empty values are left out. */
export function remember(changes) {
  const kept = Object.entries({ ...query(), ...changes }).filter(([, value]) => value);
  const suffix = kept.length ? `?${new URLSearchParams(kept)}` : "";
  history.replaceState(null, "", `#/${address()[0]}${suffix}`);
}
