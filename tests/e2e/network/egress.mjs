// What the tests of egress share: a server in front of the test's sites, and short ways to write policies.

import assert from "node:assert/strict";
import { once } from "node:events";
import net from "node:net";
import test from "node:test";

import { until } from "../support/poll.mjs";
import { createSandbox, sessionPath } from "../support/sandboxes.mjs";
import { startServer } from "../support/server.mjs";
import { openConsole } from "./console.mjs";
import { startInternet } from "./internet.mjs";
import { startSites } from "./sites.mjs";

export const API = "api.site.example";
export const WWW = "www.site.example";

/** A rule that sets headers. */
export const inject = (headers, match) => ({ match, transform: [{ headers }] });
/** A policy that allows only `API`, with a credential. */
export const withToken = (token) => ({ allow: { [API]: [inject({ authorization: token })] } });

/** Call it once, at the top of a file. Each test starts with nothing recorded outside. */
export async function startEgress(flags = []) {
  const internet = await startInternet();
  const sites = await startSites(internet);
  const server = await startServer({
    resolvConf: internet.resolvConf,
    flags: ["--extra-ca", internet.authority, ...flags],
  });
  test.beforeEach(() => [internet.arrivals(), sites.requests(), sites.connections()]);

  /** A console in a sandbox, with `sandbox` itself and `setPolicy`, which sends any form as it is. */
  async function guestIn(sandbox) {
    const setPolicy = (json) => server.call("POST", `${sessionPath(sandbox)}/network-policy`, { json });
    return { sandbox, setPolicy, ...(await openConsole(server, sandbox)) };
  }

  async function startGuest(context, networkPolicy, params) {
    return guestIn(await createSandbox(context, server, { networkPolicy, ...params }));
  }
  return { internet, sites, server, guestIn, startGuest };
}

/** The path of the record of a sandbox's current session. */
export function recordPath(sandbox) {
  return `/forkyard/v1/sessions/${sandbox.currentSession().sessionId}/connections`;
}

/** Waits for an ended connection with these fields, and gives it. */
export async function untilRecorded(server, sandbox, fields) {
  let connections;
  const find = async () => {
    ({ connections } = await server.call("GET", recordPath(sandbox), { query: { limit: 1000 } }));
    return connections.find((each) => Object.entries(fields).every(([key, value]) => each[key] === value));
  };
  return until(JSON.stringify(fields), find).catch((error) =>
    assert.fail(`${error.message} among ${JSON.stringify(connections)}`),
  );
}

/** Listens on all the server's own addresses. Gives the `port`, and `visits` to it so far. */
export async function watchHost(context) {
  const watch = { visits: 0 };
  const listener = net.createServer((socket) => {
    watch.visits++;
    socket.destroy();
  });
  await once(listener.listen(0), "listening");
  context.after(() => listener.close());
  return Object.assign(watch, { port: listener.address().port });
}
