// The dashboard's main flows, in a real browser.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import test from "node:test";

import { API, WWW, startEgress } from "./network/egress.mjs";
import { apiOf } from "./support/api.mjs";
import { act, follow, openShell, press, rowsOf, see, signIn, startBrowser } from "./support/dashboard.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { attempt, createSandbox, detach, gate, openGate, shell } from "./support/sandboxes.mjs";

const { server } = await startEgress();
const api = apiOf(server);
const visit = await startBrowser(server);

const namesIn = async (page) => (await rowsOf(page)).map(([name]) => name);
const labelsOf = (links) => links.map((link) => link.getAttribute("aria-label"));
const treeOf = (page) => page.getByLabel("Fork tree").getByRole("link").evaluateAll(labelsOf);

test("a new user finds it in the log, signs in, and sees sandboxes come and go", async (context) => {
  assert.ok(server.log.includes(`the dashboard is at ${server.url}/dashboard/`), server.log);
  const page = await visit(context, {}, { token: "mistyped" });
  await see(page.getByRole("alert"), "does not know the key");
  await signIn(page, ` ${server.token} `);
  await see(page, "No sandboxes yet");

  await createSandbox(context, server, { name: "first" });
  await untilEqual(() => namesIn(page), ["first"]);
  await page.getByRole("link", { name: "first" }).focus();
  await createSandbox(context, server, { name: "second" });
  await untilEqual(() => namesIn(page), ["second", "first"]);
  // The keyboard's place outlasts the update.
  await page.keyboard.press("Enter");
  await see(page, "No command has run");
  await page.reload();
  await see(page, "first started from its image");

  await server.kill();
  await see(page.getByRole("alert"), "The server cannot be reached");
  await server.start();
  await untilEqual(() => page.getByRole("alert").count(), 0);
  await api.delete("first");
  await see(page.getByRole("alert"), "first");

  await press(page, "Sign out");
  await page.getByLabel("Key").waitFor();
  assert.equal(await page.evaluate("sessionStorage.length + localStorage.length"), 0);
});

test("fork, hold, release and stop, and the tree that forks make", async (context) => {
  await createSandbox(context, server, { name: "base" });
  context.after(() => server.deleteSandboxes());
  const page = await visit(context, { sandbox: "base" });
  const title = page.getByRole("heading", { level: 1 });
  await act(page, "Fork", { Name: "fix", Copies: "2" });
  await see(title, "fix-1");
  await act(page, "Fork", { Name: "base" });
  await see(page.getByRole("dialog"), "already exists");
  await page.keyboard.press("Escape");
  await act(page, "Fork", { Name: "retry" });
  await see(title, "retry");
  const tree = ["base", "fix-1, a fork of base", "retry, a fork of fix-1", "fix-2, a fork of base"];
  assert.deepEqual(await treeOf(page), tree);
  assert.equal(await page.getByLabel("Fork tree").locator("path").count(), 3);

  await act(page, "Hold");
  await see(title, "held");
  assert.equal((await api.get("retry")).sandbox.held, true);
  await act(page, "Release");
  await see(title, "stopped");
  await follow(page, "fix-2, a fork of base");
  await see(title, "fix-2");
  await act(page, "Stop");
  await see(page, "Stopped on request");
  assert.equal((await api.get("fix-2")).sandbox.status, "stopped");

  // A newer sandbox with a deleted parent's name is not that parent.
  await api.delete("fix-1");
  await api.fork("retry", { name: "fix-1" });
  await untilEqual(() => treeOf(page), [tree[0], tree[3], tree[2], "fix-1, a fork of retry"]);
  await see(page, "its parent is gone");
});

test("the timeline follows output, explains failures, and keeps earlier sessions", async (context) => {
  const sandbox = await createSandbox(context, server);
  await attempt(sandbox, "seq 100000; exit 3");
  const page = await visit(context, { sandbox: sandbox.name });
  const output = page.getByLabel("Output");
  await see(output, /99999\s100000/);
  await see(page, "This is the end of the output");
  assert.equal((await output.textContent()).length, 200_000);
  await see(page.getByLabel("Explanation"), "program exit");

  const command = await detach(sandbox, `echo be''fore; ${gate()}; echo af''ter >&2; sleep infinity`);
  await page.getByText("sleep infinity").click();
  await see(output, "before");
  await openGate(sandbox);
  await see(output.locator(".stderr"), "after");
  await command.kill("SIGKILL");
  await see(page.getByLabel("Explanation"), "lifecycle");

  await sandbox.stop();
  await api.resume(sandbox.name);
  await see(page, "No command has run");
  await page.getByLabel("Session").selectOption({ index: 1 });
  await see(output, "before");
});

test("usage is plotted, and connections are listed with their verdicts", async (context) => {
  const sandbox = await createSandbox(context, server, { networkPolicy: { allow: [API] } });
  await attempt(sandbox, `curl -s https://${API}/; curl -s https://${WWW}/`);
  await detach(sandbox, "exec sleep 4242");
  const page = await visit(context, { sandbox: sandbox.name, tab: "usage" });
  await see(page.getByRole("table"), "sleep 4242");
  await page.getByRole("img", { name: /^Memory over time, peak [\d.]+ MiB of \d+ GiB$/ }).waitFor();
  assert.equal(await page.locator("figure polyline").count(), 5);

  await follow(page, "Network");
  const verdicts = async () =>
    new Set((await rowsOf(page)).map(([, verdict, , host]) => `${verdict} ${host}`));
  await see(page, `${API}:443`);
  assert.ok((await verdicts()).has(`allowed ${API}:443`));
  await follow(page, "Denied");
  await untilEqual(verdicts, new Set([`denied ${WWW}`]));
});

test("a fork's files can be browsed, saved, and compared with its parent's side by side", async (context) => {
  const parent = await createSandbox(context, server);
  await shell(parent, String.raw`mkdir src; printf 'one\n-- two\nthree\nfour\n' >src/a.txt`);
  const { session } = await api.fork(parent.name, { name: "child", __live: true });
  context.after(() => server.deleteSandbox("child"));
  const content = "one\n++ 2\n2.5\nthree\nfour";
  await api.write(session.id, `${session.cwd}/src/a.txt`, content);
  await api.stop(session.id);

  const page = await visit(context, { sandbox: "child", tab: "files" });
  await follow(page, "src/");
  await follow(page, "a.txt");
  assert.equal(await page.getByLabel("Content").textContent(), content);
  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Download")]);
  assert.equal(download.suggestedFilename(), "a.txt");
  assert.equal(fs.readFileSync(await download.path(), "utf8"), content);

  await follow(page, "Diff");
  await untilEqual(
    () => rowsOf(page),
    [
      ["one", "one"],
      ["-- two", "++ 2"],
      ["", "2.5"],
      ["three", "three"],
      ["four", "four (no newline at the end)"],
    ],
  );
  await page.getByRole("searchbox").fill("/usr");
  await page.keyboard.press("Enter");
  await see(page, "No differences");
  assert.equal((await api.get("child")).sandbox.status, "stopped");
});

test("the terminal runs a shell that follows the window's size, and a build without it says so", async (context) => {
  const sandbox = await createSandbox(context, server);
  const page = await visit(context, { sandbox: sandbox.name, tab: "terminal" });
  const screen = await openShell(page);
  await page.keyboard.type("tty >/tmp/tty; echo é$((6 * 7))\n");
  await see(screen, "é42");
  const columns = async () => Number(await shell(sandbox, "stty size <$(cat /tmp/tty) | cut -d ' ' -f 2"));
  const before = await columns();
  await page.setViewportSize({ width: 1000, height: 720 });
  await untilEqual(async () => (await columns()) < before, true);
  await page.keyboard.type("exit 7\n");
  await see(page, "The shell ended with code 7");

  await page.route("**/xterm/*", (route) => route.fulfill({ status: 404 }));
  await page.reload();
  await see(page, "This build has no terminal");
});

test("what is typed in the terminal is left in no file, by its shell or by those that it starts", async (context) => {
  const sandbox = await createSandbox(context, server);
  const page = await visit(context, { sandbox: sandbox.name, tab: "terminal" });
  const screen = await openShell(page);
  for (const [round, start] of ["true", "bash", "sudo su -"].entries()) {
    await page.keyboard.type(`${start}\nKEY=hunter2; echo typed$((${round} + 40))\n`);
    await see(screen, `typed4${round}`);
  }
  // What is typed ahead, sudo takes for its own command.
  await page.keyboard.type("exit\n");
  await until("sudo to end", async () => (await attempt(sandbox, "pgrep -x sudo")).exitCode === 1);
  await page.keyboard.type("exit\nexit 7\n");
  await see(page, "The shell ended with code 7");
  const { changes } = await server.call("GET", "/forkyard/v1/diff", {
    query: { to: `sandbox:${sandbox.name}` },
  });
  const telling = changes.filter(({ path, patch }) => path.includes("history") || patch?.includes("hunter2"));
  assert.deepEqual(telling, []);
});

/** Puts copies of a stopped sandbox on record as its forks, named `copy-00001` and so on. */
async function recordCopies(name, count) {
  await server.kill();
  const database = new DatabaseSync(join(server.dataDir, "server", "records.db"));
  const row = database.prepare("SELECT * FROM sandboxes WHERE name = ?").get(name);
  const insert = database.prepare(`INSERT INTO sandboxes VALUES (${Object.keys(row).map(() => "?")})`);
  const record = { ...JSON.parse(row.record), lineage: { parent: name, family: row.id } };
  database.exec("BEGIN");
  for (let index = 1; index <= count; index++) {
    const number = String(index).padStart(5, "0");
    const own = {
      id: row.id.slice(0, -5) + number,
      name: `copy-${number}`,
      created_at: row.created_at + index,
    };
    insert.run(...Object.values({ ...row, ...own, record: JSON.stringify({ ...record, ...own }) }));
  }
  database.exec("COMMIT");
  database.close();
  await server.start();
}

test("with 10,000 sandboxes on record, each view makes a few requests for a page of rows", async (context) => {
  await api.stop((await api.create({ name: "origin" })).session.id);
  await recordCopies("origin", 10_000);
  const page = await visit(context, {}, { token: null });
  // Polls repeat an address, so they do not count twice.
  const asked = new Set();
  page.on("request", (request) => request.headers().authorization && asked.add(request.url()));
  const assertCheap = async (mostRequests, mostRows) => {
    const paths = [...asked].map((url) => url.slice(server.url.length));
    asked.clear();
    assert.ok(paths.length <= mostRequests, paths.join("\n"));
    for (const path of paths)
      assert.ok(((await server.call("GET", path)).sandboxes?.length ?? 0) <= mostRows, path);
    assert.ok((await page.locator("main *").count()) < 1000);
  };

  await signIn(page, server.token);
  await see(page, "copy-10000");
  assert.equal((await rowsOf(page)).length, 50);
  await assertCheap(3, 50);
  await follow(page, "Next page");
  await see(page, "copy-09950");
  await assertCheap(3, 50);
  await page.keyboard.press("/");
  await page.keyboard.type("copy-0004\n");
  await untilEqual(async () => (await namesIn(page)).length, 10);
  await assertCheap(4, 50);
  await follow(page, "copy-00042");
  await see(page, "the first 100 of a larger family");
  await see(page, "Stopped on request");
  assert.equal((await treeOf(page)).length, 100);
  await assertCheap(10, 100);
});
