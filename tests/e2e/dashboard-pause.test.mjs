// Pauses, services and saved memory in the dashboard.

import assert from "node:assert/strict";
import test from "node:test";

import { ENGINE_FLAGS } from "./engines/engine.mjs";
import { runIn } from "./support/commands.mjs";
import { apiOf } from "./support/api.mjs";
import { act, follow, press, rowsOf, see, startBrowser } from "./support/dashboard.mjs";
import { GVISOR } from "./support/memory.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { startClearedServer } from "./support/state.mjs";
import { OURS, newHolder } from "./support/teams.mjs";

const server = await startClearedServer({ flags: ENGINE_FLAGS });
const api = apiOf(server);
const visit = await startBrowser(server);

const bash = (script) => ({ command: "bash", args: ["-c", script] });
const SLEEPER = bash("echo be''fore; exec sleep 4242");
const WITH_MEMORY = { "With memory": true };

const titleOf = (page) => page.getByRole("heading", { level: 1 });
const pausedAt = async (name) => (await api.get(name)).sandbox.pausedAt;

/** Also after a wake that was followed by another pause. */
async function assertNeverWoken(sandbox) {
  const query = { sandbox, type: "session.woken" };
  assert.deepEqual((await server.call("GET", `${OURS}/events`, { query })).events, []);
}

async function hasSleeper(name) {
  const { session } = await api.get(name);
  return (await runIn(server, session.id, "pgrep -xc sleep; :")) === "1";
}

test("a sandbox is paused and resumed, and no view wakes it meanwhile", async (context) => {
  const web = { name: "web", ...bash("echo '<b>up</b>'; exec python3 -m http.server 8000"), port: 8000 };
  const broken = { name: "broken", command: "false" };
  const { session } = await api.create({ name: "box", __services: [web, broken] });
  await api.run(session.id, SLEEPER);
  await until("the services to run and to fail", async () => {
    const { services } = await api.services("box");
    return services[0].state === "running" && services[1].restarts > 0;
  });
  const page = await visit(context, { sandbox: "box" });
  await page.getByText("sleep 4242").click();
  await see(page.getByLabel("Output"), "before");
  await act(page, "Pause");
  await see(titleOf(page), "paused");
  assert.equal(await page.locator(":focus").textContent(), "Resume");
  await see(page.locator(".timeline"), /^Paused$/);

  await page.reload();
  await page.getByText("sleep 4242").click();
  await see(page.getByLabel("Output"), "before");
  await see(page, "This is the output so far");
  await follow(page, "Services");
  await see(page, "Restarts");
  const [first, second] = await rowsOf(page);
  assert.deepEqual(first.slice(0, 4), ["web", "paused", "8000", "0"]);
  assert.ok(Number(second[3]) > 0, second.join());
  await follow(page, "Output of web");
  await see(page.getByLabel("Output"), "<b>up</b>");
  await see(page.locator("summary:focus"), "service web");
  for (const [tab, text] of [
    ["Network", "No connections"],
    ["Files", "Download as .tar.gz"],
    ["Diff", /differences?$/],
    ["Terminal", /Open a shell|no terminal/],
    ["Sandboxes", /^paused$/],
  ]) {
    await follow(page, tab);
    await see(page, text);
  }
  const reader = await visit(context, { sandbox: "box", tab: "usage" }, await newHolder(server, "read"));
  await see(reader, "so it cannot list them");
  assert.deepEqual(await reader.getByRole("button").allTextContents(), ["Sign out"]);
  await assertNeverWoken("box");

  await follow(page, "box");
  await act(page, "Resume");
  await see(page.locator(".timeline"), /^Woken$/);
  await see(reader.getByRole("table"), "sleep 4242");
});

test("an open page lets an idle sandbox pause", async (context) => {
  const { session } = await api.create({ name: "idle", __idlePause: 3_600_000, __wake: true });
  const script = "echo be''fore; until [ -e /tmp/go ]; do sleep 0.1; done; echo af''ter; exec sleep 4242";
  const { command } = await api.run(session.id, bash(script));
  const timeline = await visit(context, { sandbox: "idle", command: command.id });
  await see(timeline.getByLabel("Output"), "before");
  const reader = await visit(
    context,
    { sandbox: "idle", command: command.id },
    await newHolder(server, "read"),
  );
  await see(reader.getByLabel("Output"), "before");
  await api.write(session.id, "/tmp/go", "");
  await see(reader.getByLabel("Output"), "after");
  const usage = await visit(context, { sandbox: "idle", tab: "usage" });
  await see(usage.getByRole("table"), "sleep 4242");
  // Longer than the time between two of the page's polls.
  await api.update("idle", { __idlePause: 2500 });
  await until("it to pause", () => pausedAt("idle"));
  await see(usage, "so it cannot list them");
  for (const fact of ["pauses after 2.5 s idle", "resumes on a visit"]) await see(usage, fact);
  await Promise.all([timeline.waitForResponse(/\/output\?/), press(timeline, "Refresh")]);
  await assertNeverWoken("idle");
});

test("checkpoints, forks and stops keep memory, and the files serve if it cannot be restored", async (context) => {
  const { session } = await api.create({ ...GVISOR, name: "source" });
  await api.run(session.id, SLEEPER);
  await untilEqual(() => hasSleeper("source"), true);
  const page = await visit(context, { sandbox: "source" });
  const dialog = page.getByRole("dialog");
  await act(page, "Checkpoint", WITH_MEMORY);
  await dialog.waitFor({ state: "detached" });
  await press(page, "Fork");
  await see(dialog, "repeat this sandbox's random numbers");
  await press(dialog, "Cancel");
  await act(page, "Fork", { Name: "copy", ...WITH_MEMORY });
  await see(page, /copy started from .* with its memory/);
  assert.equal(await hasSleeper("copy"), true);

  await act(page, "Stop", WITH_MEMORY);
  await dialog.waitFor({ state: "detached" });
  await page.reload();
  await see(page, /MiB of memory saved/);
  await api.update("copy", { resources: { vcpus: 2 } });
  await act(page, "Resume");
  await see(dialog.getByRole("alert"), /number of vCPUs is 1, not 2\.$/);
  await press(dialog, "Start from the files alone");
  await dialog.waitFor({ state: "detached" });
  assert.equal(await hasSleeper("copy"), false);

  await follow(page, "source");
  await see(page, /Checkpoint taken .* with [\d.]+ MiB of memory/);
});
