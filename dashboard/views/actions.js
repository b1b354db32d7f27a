// Fork, hold, release and stop. Each says what it will do, and waits to be told to.

import { route, send } from "../lib/api.js";
import { button, fill, h, note, problem } from "../lib/dom.js";
import { go } from "../lib/place.js";

/** @import { Child, SandboxRecord, User } from "../lib/types.js" */

const MAX_FORKS = 256;

/**
 * @param {SandboxRecord} sandbox
 * @param {User} user
 */
export function actions(sandbox, { role }) {
  if (role === "read") return h("span", { class: "muted" }, "This key can only read.");
  return [
    button("Fork", () => fork(sandbox), { class: "primary" }),
    sandbox.held ? button("Release", () => release(sandbox)) : button("Hold", () => hold(sandbox)),
    button("Stop", () => stop(sandbox), { disabled: sandbox.status !== "running" }),
  ];
}

/** @param {SandboxRecord} sandbox */
function fork({ name }) {
  const wanted = h("input", { placeholder: "Generated if empty", maxlength: 128 });
  const copies = h("input", { type: "number", value: 1, min: 1, max: MAX_FORKS, required: true });
  const fields = [
    note("Each fork starts with this sandbox's files as they are now, and none of its processes."),
    h("label", {}, "Name", wanted),
    h("label", {}, "Copies", copies),
  ];
  ask("Fork", name, fields, async () => {
    const [stem, count] = [wanted.value.trim(), copies.valueAsNumber];
    const names = Array.from({ length: count }, (_, index) => (count === 1 ? stem : `${stem}-${index + 1}`));
    const body = { live: true, ...(stem ? { names } : { count }) };
    const { forks } = await send("POST", route`forkyard/v1/sandboxes/${name}/forks`, body);
    go({ sandbox: forks[0].sandbox.name });
  });
}

/** @param {SandboxRecord} sandbox */
function hold({ name }) {
  const effect =
    "It stops, and its files, snapshots and output are kept. Until its release it can only be read and forked.";
  ask("Hold", name, note(effect), () => send("PUT", route`forkyard/v1/sandboxes/${name}/hold`));
}

/** @param {SandboxRecord} sandbox */
function release({ name }) {
  const effect = "It can be resumed, changed and deleted again, and its snapshots and output can expire.";
  ask("Release", name, note(effect), () => send("DELETE", route`forkyard/v1/sandboxes/${name}/hold`));
}

/** @param {SandboxRecord} sandbox */
function stop({ name, persistent, currentSessionId }) {
  const effect = persistent
    ? "Its processes end. Its files are kept, and it resumes with them."
    : "Its processes end and its files are lost, since it is not persistent. To keep them, hold it instead.";
  ask("Stop", name, note(effect), () => send("POST", route`v2/sandboxes/sessions/${currentSessionId}/stop`));
}

/**
 * Opens a dialog, which stays to show a refusal.
 *
 * @param {string} verb
 * @param {string} name
 * @param {Child} content
 * @param {() => Promise<unknown>} act
 */
function ask(verb, name, content, act) {
  const dialog = h("dialog", { class: "card", "aria-labelledby": "question" });
  const [outcome, confirm] = [h("div"), h("button", { class: "primary" }, verb)];
  const buttons = h(
    "div",
    { class: "pager" },
    button("Cancel", () => dialog.close()),
    confirm,
  );
  const form = h("form", {}, h("h2", { id: "question" }, `${verb} ${name}`), content, outcome, buttons);
  form.onsubmit = async (event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await act();
      dialog.close();
    } catch (error) {
      fill(outcome, problem(error));
      confirm.disabled = false;
    }
  };
  dialog.onclose = () => dialog.remove();
  dialog.append(form);
  document.body.append(dialog);
  dialog.showModal();
}
