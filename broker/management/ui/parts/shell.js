// The frame around every page: navigation, the virtual host, and warnings that concern all pages.

import { h, nodes, patch, svg } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { go, match, query, remember, section } from "../lib/router.js";
import { session } from "../lib/session.js";
import { toggleTheme } from "../lib/theme.js";
import { button, empty, facts } from "./blocks.js";
import { closeDialogs, holdsDraft, openDialog, toast } from "./dialog.js";
import { status } from "./status.js";

const ICONS = {
  theme: "M10 3a7 7 0 1 0 7 8 5.5 5.5 0 0 1-7-8z",
  keys: "M2 5h16v10H2zM6 12h8M5.5 8.5h0M8.5 8.5h0M11.5 8.5h0M14.5 8.5h0",
  leave: "M8 3H4v14h4M8 10h9M14 7l3 3-3 3",
};

const icon = (d) =>
  svg("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d }));

export function shell(root, pages) {
  const listed = pages.filter((page) => page.nav);
  const nav = h("nav", { "aria-label": "Pages" });
  const content = h("div.page", { tabindex: -1 });
  const picker = vhostPicker(pick);
  let inView;

  /** A queue or an exchange of another virtual host gives way to the list of the one picked. */
  function pick() {
    const { vhost } = match(pages)?.params ?? {};
    if (vhost === undefined || [null, vhost].includes(session.vhost)) show();
    else go(`#/${section()}`);
  }

  function show() {
    const found = match(pages);
    // The picker never names one virtual host while the page shows another.
    const vhost = found?.params.vhost ?? query().vhost;
    if (vhost !== undefined && session.vhost !== null) session.vhost = vhost;
    inView = session.vhost;
    picker.value = inView ?? "";
    patch(nav, links(listed));
    nav.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
    document.title = `${visible(found?.params.name ?? found?.page.title ?? "Not found")} · Leveret`;
    const missing = () => empty("No such page", "It does not exist, or your tags do not allow it.");
    content.replaceChildren(...nodes(found ? found.page.render(found.params) : missing()));
  }

  addEventListener("beforeunload", (event) => {
    if (session.authorization && holdsDraft()) event.preventDefault();
  });
  addEventListener("hashchange", ({ oldURL }) => {
    // Back cannot be refused, only undone.
    if (holdsDraft()) return history.pushState(null, "", oldURL);
    closeDialogs();
    show();
    content.focus({ preventScroll: true });
    scrollTo(0, 0);
  });
  addEventListener("vhostschange", () => {
    if (inView === null || session.vhosts.includes(inView)) return;
    toast(`Virtual host ${inView} is gone, or closed to you. All are shown.`);
    session.vhost = "";
    show();
  });
  const skip = button("Skip to the page", () => content.focus(), { kind: "skip" });
  const brand = h("a.brand", { href: "#/" }, h("img", { src: "ui/logo.svg", alt: "" }), "Leveret");
  const sidebar = h("aside.sidebar", skip, brand, picker, nav, account(listed));
  root.replaceChildren(h("div.shell", sidebar, h("main", status(), content)));
  show();
}

function links(pages) {
  const link = ({ route, title, nav }) =>
    h(
      "a",
      { href: `#/${route}`, "aria-current": route === section() && "page" },
      icon(nav.icon),
      title,
    );
  return [...Map.groupBy(pages, ({ nav }) => nav.group)].map(([group, members]) => [
    group && h("h2", group),
    members.map(link),
  ]);
}

function vhostPicker(onPick) {
  const picker = h("select", { "aria-label": "Virtual host in view" });
  function fill() {
    const names = session.vhosts.map(
      (name) => new Option(visible(name), name, false, name === session.vhost),
    );
    picker.replaceChildren(new Option("All virtual hosts", ""), ...names);
  }
  picker.onchange = () => {
    session.vhost = picker.value;
    remember({ vhost: null, page: null });
    onPick();
  };
  addEventListener("vhostschange", fill);
  fill();
  return picker;
}

function account(pages) {
  const tool = (label, shape, onclick, key) =>
    h(
      "button.quiet",
      { onclick, title: label, "aria-label": label, "aria-keyshortcuts": key },
      icon(shape),
    );
  return h(
    "footer",
    h("span.who", { title: session.user.tags.join(", ") }, session.user.name),
    tool("Switch theme", ICONS.theme, toggleTheme, "t"),
    tool("Keyboard shortcuts", ICONS.keys, () => showShortcuts(pages), "?"),
    tool("Log out", ICONS.leave, session.logOut),
  );
}

function showShortcuts(pages) {
  const shortcuts = [
    ...pages.filter(({ nav }) => nav.key).map(({ title, nav }) => [title, `g ${nav.key}`]),
    ["Filter the list", "/"],
    ["Next, previous row", "j k"],
    ["Previous, next page", "[ ]"],
    ["Add to the list", "n"],
    ["Publish", "p"],
    ["Light or dark", "t"],
  ];
  const rows = shortcuts.map(([what, keys]) => [what, keys.split(" ").map((key) => h("kbd", key))]);
  const close = button("Close", () => dialog.close());
  const dialog = openDialog("Keyboard shortcuts", facts(rows), h("div.buttons", close));
}
