// A program whose state is in its memory alone, for tests of saving that.

import { apiOf } from "./api.mjs";
import { runIn } from "./commands.mjs";
import { until } from "./poll.mjs";

export const GVISOR = { __engine: "gvisor", timeout: 3_600_000, resources: { vcpus: 1 } };
export const MEMORY = { __memory: true };
export const PORT = 4000;

/** Runs each statement that is posted to it, and answers with the value of `reply`. */
const PROGRAM = `
import http.server, json, os, random, socket, ssl, sys, time, urllib.request
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        globals()["reply"] = None
        try: exec(self.rfile.read(int(self.headers["content-length"])), globals())
        except Exception as error: globals()["reply"] = repr(error)
        self.send_response(200); self.end_headers(); self.wfile.write(json.dumps(reply).encode())
    def log_message(*_): pass
http.server.HTTPServer(("127.0.0.1", ${PORT}), Handler).serve_forever()`;

export const INTERPRETER = { command: "python3", args: ["-Buc", PROGRAM] };

/** Starts the interpreter, and gives its command. */
export async function startInterpreter(server, sessionId) {
  const { command } = await apiOf(server).run(sessionId, INTERPRETER);
  await until("the interpreter to listen", async () => {
    const { ports } = await server.call("GET", `/forkyard/v1/sessions/${sessionId}/ports`);
    return ports.some(({ port }) => port === PORT);
  });
  return command;
}

/** Has a session's interpreter run Python statements, and gives what they left in `reply`. */
export async function tell(server, sessionId, source) {
  const script = `curl --silent --show-error --data-binary "$SOURCE" 127.0.0.1:${PORT}`;
  return JSON.parse(await runIn(server, sessionId, script, { env: { SOURCE: source } }));
}

/** Creates a sandbox under gVisor whose interpreter has `thought` in that variable. */
export async function createThinking(server, name, thought, settings) {
  const created = await apiOf(server).create({ ...GVISOR, name, ...settings });
  const command = await startInterpreter(server, created.session.id);
  await think(server, created.session.id, thought);
  return { ...created, command };
}

export function think(server, sessionId, thought) {
  return tell(server, sessionId, `thought = ${JSON.stringify(thought)}`);
}

/** What a sandbox's interpreter has in mind. The sandbox is resumed if need be. */
export async function thoughtOf(server, name) {
  return tell(server, (await apiOf(server).resume(name)).session.id, "reply = thought");
}
