import { basicAuthorization, logIn, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { go, route } from "../lib/router.js";
import { session } from "../lib/session.js";
import { askToSave } from "./dialog.js";
import { checkbox, field, input, nameField } from "./form.js";

const TAGS = new Map([
  ["management", "use this UI in their virtual hosts"],
  ["policymaker", "also set policies there"],
  ["monitoring", "also see all connections and nodes"],
  ["administrator", "do everything"],
  ["impersonator", "publish with another’s user-id"],
  ["protected", "not be changed or deleted here afterwards"],
]);

function tagPicker(held) {
  const tags = [...new Set([...TAGS.keys(), ...held])];
  const boxes = tags.map((tag) =>
    checkbox(null, [tag, h("small", TAGS.get(tag))], held.includes(tag)),
  );
  const picker = h("fieldset", { name: "tags" }, h("legend", "Tags"), boxes);
  picker.read = () => tags.filter((_, index) => boxes[index].control.checked).join(",");
  return picker;
}

/** Ask for a new user, or for changes to the `current` one. */
export function editUser(current) {
  const request = ({ name = current.name, password, tags }) => [
    path`users/${name}`,
    { tags, password: password || undefined },
  ];
  async function saved({ name = current.name, password }) {
    if (password && name === session.user.name) await logIn(basicAuthorization(name, password));
    go(route`users/${name}`);
    return `User ${name} saved.`;
  }
  const password = input("password", {
    type: "password",
    required: !current,
    autocomplete: "new-password",
  });
  const fields = [
    !current && nameField(),
    field("Password", password, current && "Leave it empty to keep the present one."),
    tagPicker(current?.tags ?? []),
  ];
  const title = current ? `Edit ${current.name}` : "New user";
  askToSave({ title, fields, request, etag: current?.etag, saved });
}
