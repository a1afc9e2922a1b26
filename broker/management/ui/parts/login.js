import { basicAuthorization, logIn } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { forgetGrant, goToProvider, hasGrant } from "../lib/oauth.js";
import { session } from "../lib/session.js";
import { field, form, input } from "./form.js";

/** `problem` is why the last login failed, or no longer works. */
export function loginForm({ providers, takesPasswords }, onLogin, problem) {
  const isOnlyOne = providers.length === 1;
  const forms = providers.map(({ id, label }, index) => {
    const name = label || (isOnlyOne ? "single sign-on" : id);
    const button = h("button.primary", `Log in with ${name}`);
    return form([], button, () => goToProvider(id), index === 0 ? problem : null);
  });
  if (takesPasswords) forms.push(passwordForm(onLogin, forms.length === 0, problem));
  return h(
    "main.login",
    h("img", { src: "ui/logo.svg", alt: "", width: 52, height: 52 }),
    h("h1", "Log in to Leveret"),
    h("div.card", forms),
    // The provider would go on sending back the account that the broker has refused.
    hasGrant() && h("button.quiet", { onclick: session.logOut }, "Use another account"),
  );
}

function passwordForm(onLogin, isAlone, problem) {
  async function submit({ user, password }) {
    forgetGrant();
    await logIn(basicAuthorization(user, password));
    onLogin();
  }
  const fields = [
    field("User name", input("user", { required: true, autocomplete: "username" })),
    field("Password", input("password", { type: "password", autocomplete: "current-password" })),
  ];
  const button = h(isAlone ? "button.primary" : "button", "Log in");
  return form(fields, button, submit, isAlone ? problem : null);
}
