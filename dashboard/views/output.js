// A command's output as it arrives, and then the explanation of its failure.

import { chunksOf, ApiError, request, route } from "../lib/api.js";
import { fill, h, note, problem } from "../lib/dom.js";
import { later } from "../lib/live.js";
import { explanationOf, explanationView } from "./explanation.js";

/** @import { CommandRecord, LogLine } from "../lib/types.js" */

/** The most that is kept, in characters and in runs of one stream. */
const [MAX_LENGTH, MAX_RUNS] = [200_000, 2000];

/**
 * @param {string} name The sandbox's.
 * @param {CommandRecord} command
 * @param {AbortSignal} signal
 */
export function showOutput(name, command, signal) {
  const [screen, after] = [h("pre", { class: "output", tabindex: 0, "aria-label": "Output" }), h("div")];
  const explain = async () => {
    const explanation = await explanationOf(name, command.id, signal);
    return explanation && explanationView(explanation);
  };
  follow(command, screen, signal)
    .catch(problem)
    .then((remark) => signal.aborted || fill(after, remark, later(explain)));
  return [screen, after];
}

/**
 * Keeps the end of the output on the screen, and gives any remark about the whole.
 *
 * @param {CommandRecord} command
 * @param {HTMLElement} screen
 * @param {AbortSignal} signal
 */
async function follow(command, screen, signal) {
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
  for await (const batch of batchesOf(command, signal)) {
    total += lengthOf(batch);
    runs = tail([...runs, ...batch]);
    frame ||= requestAnimationFrame(paint);
  }
  if (total === 0) return note("It printed nothing.");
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
 * This route ends only once the command's end is on record, which its explanation needs.
 *
 * @param {CommandRecord} command
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<LogLine[]>}
 */
async function* batchesOf({ sessionId, id }, signal) {
  const path = route`forkyard/v1/sessions/${sessionId}/commands/${id}/output`;
  const decoders = { lines: new TextDecoder(), stdout: new TextDecoder(), stderr: new TextDecoder() };
  const decode = (/** @type {LogLine} */ { stream, data }) => {
    const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
    return { stream, data: decoders[stream].decode(bytes, { stream: true }) };
  };
  let unfinished = "";
  for await (const chunk of chunksOf(await request(path, { follow: "true" }, { signal }))) {
    const lines = (unfinished + decoders.lines.decode(chunk, { stream: true })).split("\n");
    unfinished = lines.pop() ?? "";
    const records = lines.filter(Boolean).map((line) => JSON.parse(line));
    yield records.filter(({ stream }) => stream === "stdout" || stream === "stderr").map(decode);
    const failure = records.find(({ stream }) => stream === "error");
    if (failure) throw new ApiError(failure.data);
  }
}
