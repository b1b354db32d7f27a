// Callers that race get clear answers, and leave one consistent sandbox.

import assert from "node:assert/strict";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { apiOf, times } from "./support/api.mjs";
import { footprint, idleFootprint } from "./support/host.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { createSandbox, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";
import "./support/unprepared.mjs";

const server = await startServer();
const query = { projectId: server.projectId };

function create(name, options) {
  return server.request("POST", "/v2/sandboxes", { json: { ...query, name }, ...options });
}

async function sessionsOf(name) {
  const page = await server.call("GET", "/v2/sandboxes/sessions", {
    query: { project: server.projectId, name },
  });
  return page.sessions;
}

test("ten creates of one name make one sandbox, whose session the losers can use at once", async (context) => {
  context.after(() => server.deleteSandbox("contested"));
  const outcomes = await times(10, async () => {
    const reply = await create("contested");
    const session = (await Sandbox.get({ name: "contested" })).currentSession();
    await shell(session, "echo >>visits");
    return { reply, session };
  });

  const losers = outcomes.filter(({ reply }) => reply.status !== 200);
  assert.equal(losers.length, 9);
  for (const { reply } of losers) {
    assertRefusal(
      reply,
      400,
      "bad_request",
      "A sandbox with the name 'contested' already exists for this project.",
    );
  }
  assert.equal(new Set(outcomes.map(({ session }) => session.sessionId)).size, 1);
  assert.equal(await shell(outcomes[0].session, "wc -l <visits"), "10");
});

for (const [ending, persistent] of [
  ["stop", true],
  ["snapshot", false],
]) {
  test(`commands from several handles during a ${ending} share one new session, and none runs twice`, async (context) => {
    for (let round = 0; round < 5; round++) {
      const sandbox = await createSandbox(context, server, { persistent });
      await shell(sandbox, "echo intact >before; touch runs");
      // The SDK retries after a 5xx, which would hide it.
      const statuses = [];
      const watchful = async (url, options) => {
        const response = await fetch(url, options);
        statuses.push(response.status);
        return response;
      };
      const handles = await times(6, () => Sandbox.get({ name: sandbox.name, fetch: watchful }));

      const stopping = sandbox[ending]();
      const finished = await times(handles.length, async (number) => {
        try {
          await shell(handles[number], `echo ${number} >>runs`);
          return [`${number}`];
        } catch (error) {
          // A command that had already started is cut off with its session.
          assert.equal(error.code, "sandbox_stream_closed", error.text ?? error.message);
          return [];
        }
      });
      await stopping;

      const [before, ...runs] = (await shell(sandbox, "cat before runs")).split("\n");
      assert.equal(before, "intact");
      assert.equal(new Set(runs).size, runs.length, `a command ran twice: ${runs}`);
      assert.deepEqual(
        finished.flat().filter((number) => !runs.includes(number)),
        [],
      );
      assert.deepEqual(
        statuses.filter((status) => status >= 500),
        [],
      );
      assert.deepEqual(
        (await sessionsOf(sandbox.name)).map(({ status }) => status),
        ["running", "stopped"],
      );
    }
  });
}

test("ten stops at once take one snapshot, and ten resumes start one session", async (context) => {
  const sandbox = await createSandbox(context, server);
  const stops = await times(10, () => sandbox.stop());
  assert.deepEqual(new Set(stops.map(({ status }) => status)), new Set(["stopped"]));
  assert.equal(new Set(stops.flatMap(({ snapshot }) => snapshot?.id ?? [])).size, 1);

  const resume = () =>
    server.call("GET", `/v2/sandboxes/${sandbox.name}`, { query: { ...query, resume: true } });
  const resumes = await times(10, resume);
  assert.equal(new Set(resumes.map(({ session }) => session.id)).size, 1);
  assert.equal((await sessionsOf(sandbox.name)).length, 2);
});

test("a delete while the sandbox starts, stops or resumes gets a clear answer and orphans nothing", async () => {
  const idle = await idleFootprint(server);
  const path = "/v2/sandboxes/fleeting";
  const remove = () =>
    until("the delete to find the sandbox", async () => {
      const reply = await server.request("DELETE", path, {
        query: { ...query, deleteOrphanSnapshots: true },
      });
      assert.ok([200, 404].includes(reply.status), reply.text);
      return reply.status === 200;
    });
  const race = async (request) => {
    const [reply] = await Promise.all([request, remove()]);
    assert.ok(reply.status === 200 || (reply.status < 500 && reply.json.error.code), reply.text);
    assertRefusal(await server.request("GET", path, { query }), 404, "not_found");
  };
  const createAndStop = async () => {
    const { json } = await create("fleeting");
    return () => server.request("POST", `/v2/sandboxes/sessions/${json.session.id}/stop`);
  };

  for (let round = 0; round < 10; round++) {
    await race(create("fleeting"));
    await race((await createAndStop())());
    await (
      await createAndStop()
    )();
    await race(server.request("GET", path, { query: { ...query, resume: true } }));
  }
  await untilEqual(() => footprint(server), idle);
});

test("a create is finished although its caller has gone", async (context) => {
  context.after(() => server.deleteSandbox("abandoned"));
  const caller = new AbortController();
  const creating = create("abandoned", { signal: caller.signal }).catch((error) =>
    assert.equal(error.name, "AbortError"),
  );
  // Of two creates, the loser learns that the other has begun.
  await create("abandoned");
  caller.abort();
  await creating;
  assert.equal(await shell(await Sandbox.get({ name: "abandoned" }), "echo alive"), "alive");
});

test("20 sandboxes start at once, each with its own disk", async (context) => {
  const sandboxes = await times(20, () => createSandbox(context, server));
  await Promise.all(sandboxes.map((sandbox) => shell(sandbox, `echo ${sandbox.name} >>owner`)));
  for (const sandbox of sandboxes) assert.equal(await shell(sandbox, "cat owner"), sandbox.name);
});

test("a read that a stop cuts short gets the refusal on which clients resume, or the whole file", async (context) => {
  const api = apiOf(server);
  const sandbox = await createSandbox(context, server);
  const content = "0123456789".repeat(20_000);
  await api.write(sandbox.currentSession().sessionId, "/tmp/file", content);
  for (let round = 0; round < 10; round++) {
    const { session } = await api.resume(sandbox.name);
    const read = () => api.attempt.read(session.id, "/tmp/file");
    const readUntilRefused = async () => {
      let reply;
      while ((reply = await read()).status === 200) assert.ok(reply.text === content, "the file was cut");
      assert.match(reply.json.error.code, /^sandbox_stop(ping|ped)$/);
    };
    await Promise.all([times(8, readUntilRefused), read().then(() => api.stop(session.id))]);
  }
});
