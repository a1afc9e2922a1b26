import { api } from "../lib/api.js";
import { visible } from "../lib/format.js";
import { route } from "../lib/router.js";
import { addButton, badge, heading, link } from "../parts/blocks.js";
import { list, pagedHere } from "../parts/list.js";
import { editUser } from "../parts/user-form.js";

async function load() {
  const [users, permissions] = await Promise.all([api.get("users"), api.get("permissions")]);
  const byUser = Map.groupBy(permissions, ({ user }) => user);
  return users.map((user) => ({
    ...user,
    vhosts: byUser.get(user.name)?.map(({ vhost }) => vhost),
  }));
}

const COLUMNS = [
  { title: "Name", cell: ({ name }) => link(route`users/${name}`, name) },
  { title: "Tags", cell: ({ tags }) => tags.map((tag) => badge(tag)) },
  {
    title: "Virtual hosts",
    cell: ({ vhosts }) => vhosts?.map(visible).join(", ") ?? badge("no access", "warn"),
  },
];

export default {
  route: "users",
  title: "Users",
  needs: "administrator",
  nav: {
    group: "Administration",
    key: "u",
    icon: "M10 3a3.5 3.5 0 1 0 0 7 3.5 3.5 0 0 0 0-7zM3.5 17c1-5 12-5 13 0",
  },
  render: () => [
    heading("Users", { actions: addButton("New user", () => editUser()) }),
    list({ noun: "users", source: pagedHere(load), columns: COLUMNS }),
  ],
};
