// Asking for a key. The first request with it shows whether it is good.

import { signIn } from "../lib/api.js";
import { h, note, problem } from "../lib/dom.js";

/**
 * @param {() => void} proceed
 * @param {string} [reason] Why the last key was refused.
 */
export function signInView(proceed, reason) {
  const key = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: String.raw`\s*[!-~]+\s*`,
    title: "A key is one word, with no spaces in it.",
  });
  const form = h(
    "form",
    { class: "card sign-in" },
    h("h1", {}, "Sign in"),
    // That advice is for programs.
    reason && problem(reason.replace(" Check FORKYARD_TOKEN.", "")),
    h("label", {}, "Key", key),
    h("button", { class: "primary" }, "Sign in"),
    note("The key stays in this tab, and you see its project. On a new server, get the first one with:"),
    h("pre", {}, "sudo cat /var/lib/forkyard/admin-token"),
    note("To make one that can only look:"),
    h("pre", {}, "forkyard key create viewer --role read"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    signIn(key.value.trim());
    proceed();
  };
  return form;
}
