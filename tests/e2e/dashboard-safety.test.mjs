// What a guest, a preview and a weak key cannot do through the dashboard.

import assert from "node:assert/strict";
import test from "node:test";

import { waitForPort } from "./ingress/guest.mjs";
import { apiOf } from "./support/api.mjs";
import { follow, openShell, press, see, startBrowser } from "./support/dashboard.mjs";
import { untilEqual } from "./support/poll.mjs";
import { attempt, createSandbox, detach, sessionPath, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import { OURS, newHolder } from "./support/teams.mjs";

const MARKUP = "<img id=planted src=x onerror=alert(1)>";
/** It would also clear a terminal, and reverse the text that follows it. */
const PLANTED = `${MARKUP}\x1b[2J\u202e`;
const SHOWN = String.raw`${MARKUP}\x1b[2J\xe2\x80\xae`;

const server = await startServer({ flags: ["--preview-domain", "site.test"] });
const api = apiOf(server);
const visit = await startBrowser(server);

test("a guest's markup and escape sequences stay text, in each view and in the command line's tables", async (context) => {
  const sandbox = await createSandbox(context, server, { name: "hostile", tags: { note: PLANTED } });
  const env = { PLANTED };
  await detach(sandbox, 'exec -a "$PLANTED" sleep infinity', { env });
  await attempt(sandbox, `echo "$PLANTED" | tee "$PLANTED"; ln -s "$PLANTED" link; exit 1 # ${PLANTED}`, {
    env,
  });

  const page = await visit(context);
  const assertText = async (selector) => {
    await see(page.locator(selector), SHOWN);
    assert.equal(await page.locator("#planted").count(), 0);
    assert.doesNotMatch(await page.locator("body").textContent(), /[^\P{Cc}\n]|\u202e/u);
  };
  await assertText("td");
  await follow(page, "hostile");
  for (const part of [".facts", "summary", ".output"]) await assertText(part);
  await follow(page, "Usage");
  await assertText("td");
  await follow(page, "Diff");
  for (const part of ["summary", ".patch"]) await assertText(part);
  await follow(page, "Files");
  await assertText("td .muted");
  await follow(page, SHOWN);
  for (const part of [".path", ".file"]) await assertText(part);
  await page.goto(
    `${server.url}/dashboard/#${new URLSearchParams({ sandbox: "hostile", tab: "files", path: PLANTED + "x" })}`,
  );
  await assertText("[role=alert]");

  for (const line of [
    "list",
    "ps hostile",
    "files ls hostile .",
    "diff hostile --stat",
    "logs hostile --list",
  ]) {
    const { stdout, stderr } = await server.cli(...line.split(" "));
    assert.ok(stdout.includes(SHOWN), `${line}: ${stdout}${stderr}`);
    assert.doesNotMatch(stdout, /[^\P{Cc}\n]|\u202e/u);
  }
});

test("the page takes no markup and reaches no other host, and the terminal's frame has no key", async (context) => {
  const sandbox = await createSandbox(context, server);
  const page = await visit(context, { sandbox: sandbox.name, tab: "terminal" });
  await openShell(page);
  assert.deepEqual(page.complaints, []);

  await assert.rejects(page.evaluate(`document.body.innerHTML = "${MARKUP}"`), /TrustedHTML/);
  const elsewhere = `http://other.site.test:${server.port}/healthz`;
  await assert.rejects(page.evaluate(`fetch("${elsewhere}", { mode: "no-cors" })`), /Failed to fetch/);
  const frame = page.frames()[1];
  await assert.rejects(frame.evaluate("sessionStorage.length"), /SecurityError/);
  await assert.rejects(frame.evaluate("parent.sessionStorage.length"), /SecurityError/);
  await assert.rejects(frame.evaluate('fetch("/healthz", { mode: "no-cors" })'), /Failed to fetch/);
  await page.close();
  page.complaints = [];
});

test("a preview on a sibling host cannot act, frame the dashboard, or plant a key", async (context) => {
  const sandbox = await createSandbox(context, server, { ports: [8000] });
  await detach(sandbox, "exec python3 -m http.server 8000");
  await waitForPort(server, sandbox.currentSession().sessionId, 8000);
  const url = `http://forkyard.site.test:${server.port}`;
  const page = await visit(context, { sandbox: sandbox.name }, { url });
  const [preview] = await Promise.all([page.context().waitForEvent("page"), follow(page, "port 8000")]);
  await see(preview, "Directory listing");
  assert.deepEqual(await preview.evaluate("[opener, document.referrer, sessionStorage.length]"), [
    null,
    "",
    0,
  ]);
  assert.deepEqual(await page.context().cookies(), []);

  // Even a cookie with a good key in it counts for nothing.
  await preview.evaluate(`document.cookie = "forkyard-key=${server.token}; domain=site.test"`);
  const stop = url + `${sessionPath(sandbox)}/stop`;
  const withHeader = `fetch("${stop}", { method: "POST", headers: { authorization: "Bearer ${server.token}" } })`;
  await assert.rejects(preview.evaluate(withHeader), /Failed to fetch/);

  await Promise.all([
    preview.waitForEvent("console", (line) => line.text().includes("frame-ancestors")),
    preview.evaluate(`document.body.innerHTML = '<iframe src="${url}/dashboard/"></iframe>'`),
  ]);
  const [opened] = await Promise.all([
    page.context().waitForEvent("page"),
    preview.evaluate(`void open("${url}/dashboard/")`),
  ]);
  await opened.getByLabel("Key").waitFor();

  await preview.evaluate(
    `document.body.innerHTML = '<form method="post" action="${stop}"><button>Go</button></form>'`,
  );
  const [forged] = await Promise.all([preview.waitForResponse(stop), press(preview, "Go")]);
  assert.match((await forged.request().allHeaders()).cookie, /^forkyard-key=/);
  assert.equal(forged.status(), 401);
  assert.equal((await api.get(sandbox.name)).sandbox.status, "running");
});

test("a page that opens the dashboard keeps no handle on its window", async (context) => {
  const page = await visit(context, {}, { token: null });
  await page.goto(`http://other.site.test:${server.port}/healthz`);
  await page.evaluate(`void (window.opened = open("${server.url}/dashboard/"))`);
  await untilEqual(() => page.evaluate("opened.closed"), true);
});

test("no address changes anything, or resumes a sandbox", async (context) => {
  const [running, stopped] = [await createSandbox(context, server), await createSandbox(context, server)];
  await stopped.stop();
  const page = await visit(context, { sandbox: `${stopped.name}?resume=true&` });
  await page.getByRole("alert").waitFor();
  const methods = new Set();
  page.on("request", (request) => methods.add(request.method()));
  for (const [{ name }, tab, text] of [
    [running, "terminal", "Open a shell"],
    [stopped, "terminal", "The sandbox is not running"],
    [stopped, "network", "No connections"],
    [stopped, "timeline", "Stopped on request"],
  ]) {
    await page.goto(`${server.url}/dashboard/#sandbox=${name}&tab=${tab}&resume=true`);
    await see(page, text);
  }
  assert.deepEqual(methods, new Set(["GET", "HEAD"]));
  assert.equal((await api.get(stopped.name)).sandbox.status, "stopped");
});

test("a read key looks without acting, sees only its project, and is signed out when revoked", async (context) => {
  const sandbox = await createSandbox(context, server);
  await shell(sandbox, "echo vis''ible");
  const reader = await newHolder(server, "read");
  const page = await visit(context, { sandbox: sandbox.name }, reader);
  await page.locator("summary").click();
  await see(page, "visible");
  assert.deepEqual(await page.getByRole("button").allTextContents(), ["Sign out"]);
  await follow(page, "Terminal");
  await see(page, "A terminal needs a key with the role run");
  const stop = `import("./lib/api.js").then(({ send }) => send("POST", "${sessionPath(sandbox).slice(1)}/stop"))`;
  await assert.rejects(page.evaluate(stop), /role/);

  await server.call("DELETE", `${OURS}/keys/${reader.key.id}`);
  await see(page.getByRole("alert"), "revoked");
  assert.equal(await page.evaluate("sessionStorage.length"), 0);

  const stranger = await newHolder(server, "run", { environment: "production" });
  assert.deepEqual(await stranger.listSandboxes({ familyOf: sandbox.name }), []);
  const other = await visit(context, { sandbox: sandbox.name }, stranger);
  await other.getByRole("alert").waitFor();
  await press(other, "Try again");
  await follow(other, "All sandboxes");
  await see(other, "No sandboxes yet");
});
