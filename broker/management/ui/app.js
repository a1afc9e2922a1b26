// Shows the login form or the shell, whichever the session calls for.

import { logIn } from "./lib/api.js";
import { listenForKeys } from "./lib/keys.js";
import { finishLogin, isBackFromProvider, waysIn } from "./lib/oauth.js";
import { session } from "./lib/session.js";
import { applyTheme } from "./lib/theme.js";
import pages from "./pages/index.js";
import { loginForm } from "./parts/login.js";
import { shell } from "./parts/shell.js";

const app = document.getElementById("app");

function enter() {
  const allowed = pages.filter((page) => session.may(page.needs));
  shell(app, allowed);
  listenForKeys(allowed);
}

async function askForLogin(problem) {
  app.replaceChildren(loginForm(await waysIn(), enter, problem));
  app.querySelector("input, button").focus();
}

applyTheme();
if (isBackFromProvider()) finishLogin().then(logIn).then(enter, askForLogin);
else if (session.authorization) logIn().then(enter, askForLogin);
else askForLogin(session.takeFarewell());
