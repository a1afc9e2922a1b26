// An AMQP URI in a form. Its passwords stand apart, in fields that do not show them.

import { h } from "../lib/dom.js";
import { decode } from "../lib/router.js";
import { input } from "./form.js";

/** What the API gives in place of a password, and takes back if the URI is unchanged. */
const MASK = "********";

/** Each pattern captures what comes before the secret, and the secret if it is there. */
const SECRETS = [
  { label: "Password", pattern: /^([^/]*\/\/[^:/?]*)(?::(.*))?(?=@[^@]*$)/, joint: ":" },
  { label: "Key’s password", pattern: /([?&]password=)([^&]*)/, joint: "" },
];

export function withoutSecrets(uri) {
  return SECRETS.reduce((rest, { pattern }) => rest.replace(pattern, "$1"), uri);
}

/** A secret is taken out of the URI once that is pasted or left. `read()` puts it back. */
export function uriControl(name, uri) {
  const address = input(null, { value: uri, "aria-label": name });
  const secrets = SECRETS.map((kind) => {
    const control = input(null, {
      type: "password",
      autocomplete: "new-password",
      "aria-label": `${kind.label} of ${name}`,
    });
    return { ...kind, control, label: h("label.check", kind.label, control) };
  });

  function offerFields() {
    for (const { pattern, label } of secrets) label.hidden = !pattern.test(address.value);
  }
  function takeSecrets() {
    for (const secret of secrets) {
      const found = address.value.match(secret.pattern)?.[2];
      if (!found) continue;
      address.value = address.value.replace(secret.pattern, "$1");
      secret.control.value = found === MASK ? "" : decode(found);
      secret.control.placeholder = found === MASK ? "Unchanged" : "";
      secret.given = { written: found, shown: secret.control.value };
    }
    offerFields();
  }
  function putBack(rest, { pattern, joint, control: { value }, given }) {
    const written = value === given?.shown ? given.written : encodeURIComponent(value);
    return written ? rest.replace(pattern, (_, before) => before + joint + written) : rest;
  }

  address.oninput = ({ inputType }) =>
    inputType === "insertFromPaste" ? takeSecrets() : offerFields();
  address.onchange = takeSecrets;
  takeSecrets();
  const element = h("div.uri", address, ...secrets.map(({ label }) => label));
  element.read = () => {
    takeSecrets();
    return secrets.reduce(putBack, address.value);
  };
  return element;
}
