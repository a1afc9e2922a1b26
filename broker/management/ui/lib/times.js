// Times as users type them.

export const TIME_HINT = "An interval before now, such as 2h, or a time, such as 2030-01-31 03:00.";

/** A time with no zone is the browser's own, like those on the pages. The broker reads others. */
function toTime(text) {
  const [, day, clock = "00:00"] = /^(\d{4}-\d\d-\d\d)(?:[ T]([\d:.]+))?$/.exec(text.trim()) ?? [];
  return (day && Date.parse(`${day}T${clock}`)) || text.trim();
}

/** A form's values for a request: none that is empty, and `since` and `until` as times. */
export function conditions({ since, until, ...others }) {
  const all = { ...others, since: since && toTime(since), until: until && toTime(until) };
  return Object.fromEntries(Object.entries(all).filter(([, value]) => value));
}
