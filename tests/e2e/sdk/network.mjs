// What goes in and out of a sandbox, through any version of the SDK.

import assert from "node:assert/strict";
import { once } from "node:events";

import { Forkyard } from "forkyard";
import WebSocket from "ws";

import { HOST } from "../network/https-host.mjs";

export const PORT = 3000;

export function testNetwork({ test, major, sandbox: shared, runners }) {
  const sessions = async () => (await runners()).filter(({ domain }) => domain);

  test("previews", async () => {
    const sandbox = await shared();
    await sandbox.writeFiles([{ path: "/tmp/page.txt", content: "served" }]);
    const args = ["-m", "http.server", "--bind", "127.0.0.1", `${PORT}`];
    await sandbox.runCommand({ cmd: "python3", args, cwd: "/tmp", detached: true });
    await new Forkyard().waitForPort(sandbox, PORT, { timeout: 180_000 });

    const [{ url, subdomain }] = sandbox.routes;
    for (const session of await sessions()) assert.equal(session.domain(PORT), url);
    for (const origin of [url, `https://${subdomain}.vercel.run`]) {
      assert.equal(await (await fetch(`${origin}/page.txt`)).text(), "served");
    }
  });

  test("network policies", async () => {
    const sandbox = await shared();
    const get = async (host) => (await sandbox.runCommand("curl", ["-s", `https://${host}/`])).stdout();
    const allow = { [HOST]: [{ transform: [{ headers: { "x-key": "injected" } }] }] };
    const readBack = await sandbox.updateNetworkPolicy({ allow });
    assert.ok(JSON.stringify(readBack).includes(HOST) && !JSON.stringify(readBack).includes("injected"));
    assert.equal(JSON.parse(await get(HOST))["x-key"], "injected");
    assert.equal(await get("other.example"), "");

    if (major < 2) await sandbox.updateNetworkPolicy("deny-all");
    else await sandbox.currentSession().update({ networkPolicy: "deny-all" });
    assert.equal(await get(HOST), "");
  });

  if (major < 2) return;
  test("terminals", async () => {
    for (const session of await sessions()) {
      const { url, token } = await session.openInteractive();
      assert.equal(new URL(url).host, new URL(process.env.FORKYARD_URL).host);
      const socket = new WebSocket(`${url}?token=${encodeURIComponent(token)}`);
      let screen = "";
      socket.on("message", (data) => (screen += data));
      await once(socket, "open");
      const start = { type: "start", command: "stty", args: ["size"], env: [], cols: 90, rows: 30 };
      socket.send(JSON.stringify(start));
      await once(socket, "close");
      assert.match(screen, /^30 90\r\n\{"type":"exit"/);
    }
  });
}
