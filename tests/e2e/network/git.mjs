// Git's smart HTTP protocol, answered by git itself.

import { spawnSync } from "node:child_process";
import { buffer } from "node:stream/consumers";

/** Gives `{status, headers, body}` for a request to a repository in `directory`, with or without /private. */
export async function answerGit(directory, request) {
  const url = new URL(request.url, "http://any");
  const { stdout } = spawnSync("git", ["http-backend"], {
    input: await buffer(request),
    maxBuffer: Infinity,
    env: {
      PATH: process.env.PATH,
      GIT_PROJECT_ROOT: directory,
      GIT_HTTP_EXPORT_ALL: "1",
      GIT_PROTOCOL: request.headers["git-protocol"],
      REQUEST_METHOD: request.method,
      CONTENT_TYPE: request.headers["content-type"],
      PATH_INFO: url.pathname.replace("/private", ""),
      QUERY_STRING: url.search.slice(1),
    },
  });
  const end = stdout.indexOf("\r\n\r\n");
  const lines = stdout.toString("ascii", 0, end).split("\r\n");
  const { Status = "200", ...headers } = Object.fromEntries(lines.map((line) => line.split(": ")));
  return { status: parseInt(Status), headers, body: stdout.subarray(end + 4) };
}
