// What can be done to a sandbox. Each action says what it will do, and waits to be told to.

import { ApiError, route, send, sendResume } from "../lib/api.js";
import { button, fill, h, note, problem } from "../lib/dom.js";
import { go } from "../lib/place.js";

/** @import { Child, SandboxRecord, User } from "../lib/types.js" */

const MAX_FORKS = 256;
/** How a refusal to restore memory ends. It is for programs, and here a button takes its place. */
const FILES_ALONE_ADVICE = / To start from its files alone, .*$/;

/**
 * @param {SandboxRecord} sandbox
 * @param {User} user
 * @param {boolean} hasSavedMemory Whether it is stopped, and its snapshot has memory.
 */
export function actions(sandbox, { role }, hasSavedMemory) {
  if (role === "read") return h("span", { class: "muted" }, "This key can only read.");
  const running = sandbox.status === "running";
  // They share an id, so that the focus passes from one to the other.
  const pauseOrResume =
    running && !sandbox.pausedAt
      ? button("Pause", () => pause(sandbox), { id: "pause-or-resume" })
      : button("Resume", () => resume(sandbox, hasSavedMemory), {
          id: "pause-or-resume",
          disabled: !running && (sandbox.held || !sandbox.currentSnapshotId),
        });
  return [
    button("Fork", () => fork(sandbox, hasSavedMemory), { class: "primary" }),
    button("Checkpoint", () => checkpoint(sandbox), { disabled: !running }),
    pauseOrResume,
    sandbox.held ? button("Release", () => release(sandbox)) : button("Hold", () => hold(sandbox)),
    button("Stop", () => stop(sandbox), { disabled: !running }),
  ];
}

/** @param {SandboxRecord} sandbox */
const canSaveMemory = ({ engine, status }) => engine === "gvisor" && status === "running";

/**
 * A checkbox for `__memory`, which is left out of the request where there is no choice.
 *
 * @param {boolean} offered
 * @param {string} effect
 * @param {boolean} checked
 */
function memoryChoice(offered, effect, checked = false) {
  const box = h("input", { type: "checkbox", checked, "aria-describedby": "memory-effect" });
  return {
    field: offered && [
      h("label", { class: "choice" }, box, "With memory"),
      h("p", { class: "muted", id: "memory-effect" }, effect),
    ],
    value: () => (offered ? box.checked : undefined),
  };
}

/**
 * @param {SandboxRecord} sandbox
 * @param {boolean} hasSavedMemory
 */
function fork(sandbox, hasSavedMemory) {
  const { name } = sandbox;
  const memory = memoryChoice(
    hasSavedMemory || canSaveMemory(sandbox),
    "Its processes carry on in each fork. Forks repeat this sandbox's random numbers until they seed them anew.",
    hasSavedMemory,
  );
  const wanted = h("input", { placeholder: "Generated if empty", maxlength: 128 });
  const copies = h("input", { type: "number", value: 1, min: 1, max: MAX_FORKS, required: true });
  const fields = [
    note(
      "Each fork starts with this sandbox's files as they are now",
      memory.field ? "." : ", and none of its processes.",
    ),
    h("label", {}, "Name", wanted),
    h("label", {}, "Copies", copies),
    memory.field,
  ];
  ask("Fork", name, fields, async (filesAlone) => {
    const [stem, count] = [wanted.value.trim(), copies.valueAsNumber];
    const names = Array.from({ length: count }, (_, index) => (count === 1 ? stem : `${stem}-${index + 1}`));
    const body = {
      live: true,
      __memory: filesAlone ? false : memory.value(),
      ...(stem ? { names } : { count }),
    };
    const { forks } = await send("POST", route`forkyard/v1/sandboxes/${name}/forks`, body);
    go({ sandbox: forks[0].sandbox.name });
  });
}

/** @param {SandboxRecord} sandbox */
function checkpoint(sandbox) {
  const { name } = sandbox;
  const memory = memoryChoice(
    canSaveMemory(sandbox),
    "Its processes are kept too. Whatever starts from the snapshot repeats their random numbers until it seeds them anew.",
  );
  const fields = [
    note("Its files are kept in a snapshot as they are now, and it does not stop."),
    memory.field,
  ];
  ask("Checkpoint", name, fields, () =>
    send("POST", route`forkyard/v1/sandboxes/${name}/checkpoints`, { __memory: memory.value() }),
  );
}

/** @param {SandboxRecord} sandbox */
function pause({ name }) {
  const effect =
    "Its processes freeze and use no CPU. Resume wakes it, and so does a command, a file call, a terminal or a visit to a preview.";
  ask("Pause", name, note(effect), () => send("POST", route`forkyard/v1/sandboxes/${name}/pause`));
}

/** @param {string} name A paused sandbox's. */
export function wake(name) {
  ask("Resume", name, note("Its processes carry on from where they were paused."), () => sendResume(name));
}

/**
 * @param {SandboxRecord} sandbox
 * @param {boolean} hasSavedMemory
 */
function resume({ name, pausedAt }, hasSavedMemory) {
  if (pausedAt) return wake(name);
  const effect = "It starts a new session with the files that it kept.";
  const memory = memoryChoice(hasSavedMemory, "Its processes carry on from where they stopped.", true);
  ask("Resume", name, [note(effect), memory.field], (filesAlone) =>
    sendResume(name, filesAlone ? false : memory.value()),
  );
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
function stop(sandbox) {
  const { name, persistent, currentSessionId } = sandbox;
  const effect = persistent
    ? "Its processes end. Its files are kept, and it resumes with them."
    : "Its processes end and its files are lost, since it is not persistent. To keep them, hold it instead.";
  const memory = memoryChoice(
    persistent && canSaveMemory(sandbox),
    "Its processes are saved first, and carry on when it resumes.",
  );
  ask("Stop", name, [note(effect), memory.field], () =>
    send("POST", route`v2/sandboxes/sessions/${currentSessionId}/stop`, { __memory: memory.value() }),
  );
}

/**
 * Opens a dialog, which stays to show a refusal. If memory cannot be restored, it offers to `act` again without.
 *
 * @param {string} verb
 * @param {string} name
 * @param {Child} content
 * @param {(filesAlone: boolean) => Promise<unknown>} act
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
  const attempt = async (/** @type {boolean} */ filesAlone) => {
    confirm.disabled = true;
    fill(outcome);
    try {
      await act(filesAlone);
      dialog.close();
    } catch (error) {
      confirm.disabled = false;
      if (!(error instanceof ApiError && error.code === "memory_not_restored"))
        return fill(outcome, problem(error));
      const retry = button("Start from the files alone", () => attempt(true));
      fill(outcome, problem(error.message.replace(FILES_ALONE_ADVICE, "")), retry);
      retry.focus();
    }
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    attempt(false);
  };
  dialog.onclose = () => dialog.remove();
  dialog.append(form);
  document.body.append(dialog);
  dialog.showModal();
}
