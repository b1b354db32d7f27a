// A command's output as it arrives, and then the explanation of its failure.
//
// Following a running command wakes its sandbox and puts off an idle pause, unless the key can only read. Where
// that matters, this shows the output so far instead. That is not polled, since each reading is in the audit log.

import { chunksOf, ApiError, get, request, route } from "../lib/api.js";
import { button, fill, h, note, problem } from "../lib/dom.js";
import { later, watch } from "../lib/live.js";
import { explanationOf, explanationView } from "./explanation.js";

/** @import { CommandRecord, LogLine, SandboxReply, User } from "../lib/types.js" */

/** The most that is kept, in characters and in runs of one stream. */
const [MAX_LENGTH, MAX_RUNS] = [200_000, 2000];

/**
 * @param {string} name The sandbox's.
 * @param {CommandRecord} command
 * @param {User} user
 * @param {AbortSignal} signal
 */
export function showOutput(name, command, { role }, signal) {
  const [screen, after] = [h("pre", { class: "output", tabindex: 0, "aria-label": "Output" }), h("div")];
  const explain = async () => {
    const explanation = await explanationOf(name, command.id, signal);
    return explanation && explanationView(explanation);
  };
  let reading = new AbortController();
  const read = async (/** @type {boolean} */ follow) => {
    reading.abort();
    reading = new AbortController();
    const lifetime = AbortSignal.any([signal, reading.signal]);
    if (follow) fill(after);
    const remark = await display(batchesOf(command, follow, lifetime), screen).catch(problem);
    if (lifetime.aborted) return;
    if (follow) return fill(after, remark ?? note("It printed nothing."), later(explain));
    const reason = note("This is the output so far. Following it would keep the sandbox awake.");
    fill(
      after,
      remark,
      h(
        "div",
        { class: "bar" },
        reason,
        button("Refresh", () => read(false)),
      ),
    );
  };
  const trouble = h("div");
  if (command.exitCode !== null || command.service || role === "read") read(true);
  else {
    watch(signal, () => canFollow(name, command, signal), read).then(
      (element) => fill(trouble, element),
      (error) => fill(trouble, problem(error)),
    );
  }
  return [screen, trouble, after];
}

/**
 * Whether following a command would leave its sandbox's pauses as they are.
 *
 * @param {string} name
 * @param {CommandRecord} command
 * @param {AbortSignal} signal
 */
async function canFollow(name, { sessionId, id }, signal) {
  /** @type {SandboxReply} */
  const { sandbox } = await get(route`v2/sandboxes/${name}`, {}, signal);
  if (!sandbox.pausedAt && !sandbox.idlePause) return true;
  /** @type {{ command: CommandRecord }} */
  const { command } = await get(route`forkyard/v1/sessions/${sessionId}/commands/${id}`, {}, signal);
  return command.exitCode !== null;
}

/**
 * Keeps the end of the output on the screen, and gives any remark about the whole, or null if it is empty.
 *
 * @param {AsyncGenerator<LogLine[]>} batches
 * @param {HTMLElement} screen
 */
async function display(batches, screen) {
  /** @type {LogLine[]} */
  let runs = [];
  let frame = 0;
  const paint = () => {
    frame = 0;
    const atEnd = screen.scrollTop + screen.clientHeight >= screen.scrollHeight - 4;
    fill(
      screen,
      runs.map(({ stream, data }) => h("span", { class: stream }, data.replaceAll("\r\n", "\n"))),
    );
    if (atEnd) screen.scrollTop = screen.scrollHeight;
  };
  let total = 0;
  for await (const batch of batches) {
    total += lengthOf(batch);
    runs = tail([...runs, ...batch]);
    frame ||= requestAnimationFrame(paint);
  }
  if (total === 0) return null;
  return (
    total > lengthOf(runs) &&
    note("This is the end of the output. ", h("code", {}, "forkyard logs"), " gives all that was kept.")
  );
}

/** @param {LogLine[]} runs */
const lengthOf = (runs) => runs.reduce((sum, { data }) => sum + data.length, 0);

/** @param {LogLine[]} runs */
function tail(runs) {
  const kept = [];
  let room = MAX_LENGTH;
  for (const { stream, data } of runs.slice(-MAX_RUNS).reverse()) {
    if (room <= 0) break;
    kept.push({ stream, data: data.slice(-room) });
    room -= data.length;
  }
  return kept.reverse();
}

/**
 * If it follows, this route ends only once the command's end is on record, which its explanation needs.
 *
 * @param {CommandRecord} command
 * @param {boolean} follow
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<LogLine[]>}
 */
async function* batchesOf({ sessionId, id }, follow, signal) {
  const path = route`forkyard/v1/sessions/${sessionId}/commands/${id}/output`;
  const decoders = { lines: new TextDecoder(), stdout: new TextDecoder(), stderr: new TextDecoder() };
  const decode = (/** @type {LogLine} */ { stream, data }) => {
    const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
    return { stream, data: decoders[stream].decode(bytes, { stream: true }) };
  };
  let unfinished = "";
  for await (const chunk of chunksOf(await request(path, { follow: String(follow) }, { signal }))) {
    const lines = (unfinished + decoders.lines.decode(chunk, { stream: true })).split("\n");
    unfinished = lines.pop() ?? "";
    const records = lines.filter(Boolean).map((line) => JSON.parse(line));
    yield records.filter(({ stream }) => stream === "stdout" || stream === "stderr").map(decode);
    const failure = records.find(({ stream }) => stream === "error");
    if (failure) throw new ApiError(failure.data);
  }
}
