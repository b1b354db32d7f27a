// Reading command streams as they are on the wire.

import { createInterface } from "node:readline";
import { Readable } from "node:stream";

/** The records of a newline-delimited JSON response, without its keep-alive lines. */
export async function* records(response) {
  for await (const line of createInterface({ input: Readable.fromWeb(response.body) })) {
    if (line !== "") yield JSON.parse(line);
  }
}

/** The text of one stream among log records. */
export function textOf(logs, stream) {
  return logs
    .filter((log) => log.stream === stream)
    .map((log) => log.data)
    .join("");
}

/** The text of both streams in a response of log records. */
export async function printedIn(response) {
  return (await Array.fromAsync(records(response), ({ data }) => data)).join("");
}
