import { api, path } from "../lib/api.js";
import { live } from "../lib/live.js";
import { go } from "../lib/router.js";
import { session } from "../lib/session.js";
import { badge, button, card, facts, heading, link, pairs } from "../parts/blocks.js";
import { confirmLoss, editCurrent } from "../parts/dialog.js";
import { permissions } from "../parts/permissions.js";
import { editUser } from "../parts/user-form.js";

function remove(name) {
  const isSelf = name === session.user.name;
  confirmLoss({
    title: "Delete this user?",
    subject: name,
    target: path`users/${name}`,
    note: isSelf && "This is you: you will be logged out.",
    action: "Delete",
    done() {
      go("#/users");
      return "User deleted.";
    },
  });
}

function account(user) {
  const isProtected = user.tags.includes("protected");
  const details = facts([
    [
      "Tags",
      user.tags.length
        ? user.tags.map((tag) => badge(tag))
        : "None, so it can use AMQP but not this UI",
    ],
    ["Password", user.password_hash ? "Set" : "None, so it logs in only by certificate"],
    ["Limits", pairs(user.limits)],
    ["Protected", isProtected && "It cannot be edited or deleted here. An import can change it"],
  ]);
  return card(
    "Account",
    details,
    button("Edit user", () => editCurrent(path`users/${user.name}`, editUser), {
      disabled: isProtected,
    }),
  );
}

export default {
  route: "users/:name",
  title: "User",
  needs: "administrator",
  render: ({ name }) => [
    heading(name, {
      above: link("#/users", "Users"),
      actions: button("Delete", () => remove(name), { kind: "danger" }),
    }),
    live(() => api.get(path`users/${name}`), account),
    permissions(name),
  ],
};
