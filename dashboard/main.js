// Shows the view that the address names, to whoever has signed in.

import { get, storedKey, signOut, whenSignedOut } from "./lib/api.js";
import { button, fill, h, problem } from "./lib/dom.js";
import { currentPlace } from "./lib/place.js";
import { sandboxView } from "./views/sandbox.js";
import { sandboxesView } from "./views/sandboxes.js";
import { signInView } from "./views/sign-in.js";

/** @import { Project, User } from "./lib/types.js" */

const [account, page] = ["account", "page"].map(
  (id) => /** @type {HTMLElement} */ (document.getElementById(id)),
);

/** Ends the requests, polls and terminal of the view that is showing. */
let showing = new AbortController();
/** @type {User | undefined} */
let user;

function leaveView() {
  showing.abort();
  showing = new AbortController();
  return showing.signal;
}

/** @param {string} [reason] */
function askForKey(reason) {
  leaveView();
  user = undefined;
  document.title = "Sign in · Forkyard";
  document.querySelector("dialog")?.close();
  fill(account);
  fill(page, signInView(show, reason));
  page.querySelector("input")?.focus();
}

/**
 * @param {AbortSignal} signal
 * @returns {Promise<User>}
 */
async function identify(signal) {
  /** @type {[{ user: User }, { project: Project }]} */
  const [{ user }, { project }] = await Promise.all([
    get("v2/user", {}, signal),
    get("forkyard/v1/project", {}, signal),
  ]);
  fill(
    account,
    h("span", { class: "scope" }, `${project.teamName} / ${project.name} / ${project.environment}`),
    h("span", { class: "muted" }, `${user.username} (${user.role})`),
    button("Sign out", () => signOut()),
  );
  return user;
}

async function show() {
  if (storedKey() === null) return askForKey();
  const signal = leaveView();
  const place = currentPlace();
  try {
    user ??= await identify(signal);
    const view = await (place.sandbox ? sandboxView : sandboxesView)({ place, user, signal });
    signal.throwIfAborted();
    document.title = `${place.sandbox ?? "Sandboxes"} · Forkyard`;
    fill(page, view);
  } catch (error) {
    if (signal.aborted) return;
    const ways = [button("Try again", show), h("a", { href: "#" }, "All sandboxes")];
    fill(page, problem(error), h("div", { class: "bar" }, ways));
  }
}

whenSignedOut(askForKey);
addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  const search = page.querySelector("input[type=search]");
  if (event.key !== "/" || event.target instanceof HTMLInputElement || !(search instanceof HTMLElement))
    return;
  event.preventDefault();
  search.focus();
});
show();
