// A Vite app with PostgreSQL is left, stopped, and opened again from its old address in a real browser.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { chromium } from "playwright-core";

import { ENGINE_FLAGS } from "./engines/engine.mjs";
import { packWithDependencies } from "./support/node-modules.mjs";
import { apiOf, listAll } from "./support/api.mjs";
import { commandLineOf } from "./support/command-line.mjs";
import { until } from "./support/poll.mjs";
import { hostAuthorityFlags, startServer } from "./support/server.mjs";

const PATIENCE_MS = 180_000;
const FILES = {
  "index.html": '<!doctype html><body><script type="module" src="/main.js"></script></body>',
  "main.js": 'document.body.textContent = await (await fetch("/visits", { method: "POST" })).text();',
  "vite.config.mjs": `
    import { execFileSync } from "node:child_process";
    // PostgreSQL opens its port before it takes queries, and on a busy disk seconds before.
    const psql = 'until pg_isready --quiet; do sleep 0.1; done; psql -qtAc "$0" postgres';
    const sql = (text) => execFileSync("sh", ["-c", psql, text], { encoding: "utf8" }).trim();
    let served = 0;
    const visits = (_, response) =>
      response.end(\`visit \${sql("insert into visits default values returning id")}, request \${++served}\`);
    export default { plugins: [{ name: "visits", configureServer: (it) => void it.middlewares.use("/visits", visits) }] };`,
};
const SERVICES = [
  { name: "database", command: "/tmp/bin/postgres", args: ["-D", "/tmp/data", "-k", "/tmp"], port: 5432 },
  {
    name: "web",
    command: "node",
    args: ["node_modules/vite/bin/vite.js"],
    cwd: "/tmp/app",
    env: { PGHOST: "/tmp" },
    port: 5173,
  },
];

const server = await startServer({ flags: [...ENGINE_FLAGS, ...hostAuthorityFlags()] });
const api = apiOf(server);
const forkyard = commandLineOf(server);
const browser = await chromium.launch({ executablePath: "/usr/bin/chromium", timeout: PATIENCE_MS });
test.after(() => browser.close());

const shell = (script) => forkyard.text("exec", "builder", "bash", "-ec", script);
const mirror = await forkyard.text("run", "sh", "-c", "cut -d / -f 3 /etc/apt/sources.list | sort -u");
await forkyard.text("create", "--name", "builder", "--timeout", "30m", "--allow-domain", mirror);
const { session: builder } = await api.get("builder");
await api.write(builder.id, "/tmp/vite.tar", fs.readFileSync(await packWithDependencies("vite")));
for (const [name, content] of Object.entries(FILES))
  await api.write(builder.id, join("/tmp/app", name), content);
await shell(`
  sudo apt-get update; sudo apt-get install -y --no-install-recommends postgresql
  mkdir /tmp/app/node_modules; tar -xf /tmp/vite.tar -C /tmp/app/node_modules
  ln -s /usr/lib/postgresql/*/bin /tmp/bin; /tmp/bin/initdb /tmp/data
  echo 'create table visits (id serial)' | /tmp/bin/postgres --single -D /tmp/data postgres`);
await api.stop(builder.id);

/** Opens the app in a new tab, and leaves. */
async function open(url) {
  const page = await browser.newPage();
  page.setDefaultTimeout(PATIENCE_MS);
  assert.equal((await page.goto(url)).status(), 200);
  const text = await page.getByText(/visit/).textContent();
  await page.close();
  return text;
}

for (const [__engine, __memory, last] of [
  ["container", false, "visit 3, request 1"],
  ["gvisor", true, "visit 3, request 3"],
]) {
  test(`under ${__engine} it pauses when left, and is back after a stop ${__memory ? "with" : "without"} memory`, async (context) => {
    const settings = { name: __engine, __engine, ports: [5173], networkPolicy: { mode: "deny-all" } };
    const { routes, session } = await api.fork("builder", {
      ...settings,
      __services: SERVICES,
      __wake: true,
      __idlePause: 1000,
    });
    context.after(() => server.deleteSandbox(__engine));
    assert.equal(await open(routes[0].url), "visit 1, request 1");
    await until("a pause", async () => (await api.get(__engine)).session.pausedAt);
    assert.equal(await open(routes[0].url), "visit 2, request 2");
    await api.stop(session.id, { __memory });
    await server.restart();
    assert.equal(await open(routes[0].url), last);
    assert.equal((await listAll(server, "sessions", { name: __engine })).length, 2);
  });
}
