// Pulls meet a registry's passing faults, its limits and Docker's kinds of login as Docker does.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import test from "node:test";

import { apiOf } from "./support/api.mjs";
import { tar } from "./support/archives.mjs";
import { commandLineOf } from "./support/command-line.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { OPEN_LOOPBACK, listen, servedImage, serving } from "./support/served-images.mjs";
import { startTinyServer } from "./support/state.mjs";
import { OURS } from "./support/teams.mjs";
import "./support/unprepared.mjs";

const server = await startTinyServer({ flags: OPEN_LOOPBACK });

const pull = (reference, login) => server.request("POST", `${OURS}/pulls`, { json: { reference, login } });
const refusing = (status, message, headers) => (_, response) =>
  response.writeHead(status, headers).end(JSON.stringify({ errors: [{ code: "CODE", message }] }));

/** A registry whose `interfere(request, response, image)` gives true if it has answered. */
async function registry(name, interfere, layers) {
  const image = servedImage(name, layers);
  const host = await listen((request, response) => {
    if (!interfere(request, response, image)) serving(image.files)(request, response);
  });
  return { host, reference: `${host}/${name}` };
}

function dockerWith(config, helper) {
  const directory = fs.mkdtempSync(join(server.home, "docker-"));
  fs.writeFileSync(join(directory, "config.json"), JSON.stringify(config));
  if (helper)
    fs.writeFileSync(join(directory, "docker-credential-test"), `#!/bin/sh\n${helper}`, { mode: 0o755 });
  return commandLineOf(server, {
    env: { DOCKER_CONFIG: directory, PATH: `${directory}:${process.env.PATH}` },
  });
}

for (const takesRanges of [true, false]) {
  test(`a layer that keeps breaking off is resumed, from a registry that ${takesRanges ? "takes" : "ignores"} ranges`, async () => {
    const note = randomBytes(40_000).toString("hex");
    const layer = tar([{ name: "note", content: note }]);
    const offsets = [];
    const breakOff = (request, response, image) => {
      if (request.url !== image.layer) return false;
      const offset = Number(/^bytes=(\d+)-$/.exec(request.headers.range)?.[1] ?? 0);
      offsets.push(offset);
      const start = takesRanges ? offset : 0;
      const range = start ? { "content-range": `bytes ${start}-${layer.length - 1}/${layer.length}` } : {};
      response.writeHead(start ? 206 : 200, { "content-length": layer.length - start, ...range });
      return response.write(layer.subarray(start, offset + 12_000), () => response.socket?.end()) || true;
    };
    const { reference } = await registry("resumed", breakOff, [layer]);
    const { session } = await apiOf(server).create({ image: reference });
    assert.equal(await apiOf(server).read(session.id, "/note"), note);
    assert.deepEqual(offsets, [0, 12_000, 24_000, 36_000, 48_000, 60_000, 72_000]);
  });
}

test("each request is made again after a passing fault, and no sooner than the registry asks", async () => {
  const times = new Map();
  const faults = [
    refusing(429, "slow down", { "retry-after": "2" }),
    refusing(503),
    ({ socket }) => socket.destroy(),
  ];
  const { reference } = await registry("flaky", (request, response) => {
    if (times.has(request.url)) return !times.get(request.url).push(Date.now());
    times.set(request.url, [Date.now()]);
    faults.shift()(request, response);
    return true;
  });
  assert.equal((await pull(reference)).status, 200);
  const [[refused, repeated]] = times.values();
  assert.ok(repeated - refused >= 1990 && faults.length === 0);
});

test("a limit that lasts is a 429, with the registry's message and wait", async () => {
  const headers = { "retry-after": new Date(Date.now() + 3_600_000).toUTCString() };
  let requests = 0;
  const host = await listen((...exchange) =>
    refusing(429, `pull rate limit ${++requests}`, headers)(...exchange),
  );
  const reply = await apiOf(server).attempt.create({ image: `${host}/app` });
  assertRefusal(reply, 429, "rate_limited", "pull rate limit 1");
  assert.ok(Math.abs(reply.headers.get("retry-after") - 3600) < 600);
});

test("a refusal has the registry's message, without the login or control characters", async () => {
  const login = { username: "robot", password: "hunter2" };
  for (const [status, ours, code] of [
    [403, 400, "image_pull_failed"],
    [404, 404, "not_found"],
    [412, 400, "image_pull_failed"],
  ]) {
    const host = await listen((request, response) => {
      const { authorization } = request.headers;
      if (!authorization) return response.writeHead(401, { "www-authenticate": "Basic" }).end();
      refusing(status, `not\x1b\nscanned: ${authorization} hunter2`)(request, response);
    });
    assertRefusal(await pull(`${host}/app`, login), ours, code, "not scanned: Basic [secret] [secret]");
  }
});

test("an identity token buys a token by OAuth, from Docker's file or from a store that the file has no entry for", async () => {
  const forms = [];
  const service = await listen(async (request, response) => {
    forms.push([request.method, request.headers.authorization, ...new URLSearchParams(await text(request))]);
    response.end('{"access_token": "bought"}');
  });
  const { host, reference } = await registry("guarded", ({ headers }, response) => {
    const challenge = { "www-authenticate": `Bearer realm="http://${service}/token",service="tests"` };
    return headers.authorization !== "Bearer bought" && response.writeHead(401, challenge).end();
  });
  const helper = `[ "$(cat)" = ${host} ] && echo '{"Username": "<token>", "Secret": "re&fresh"}'`;
  for (const docker of [
    dockerWith({ auths: { [host]: { auth: btoa("00000000:"), identitytoken: "re&fresh" } } }),
    dockerWith({ credsStore: "test" }, helper),
  ]) {
    assert.match(await docker.text("image", "pull", reference), /^Pulled/);
  }
  const form = Object.entries({
    service: "tests",
    scope: "repository:guarded:pull",
    grant_type: "refresh_token",
    refresh_token: "re&fresh",
    client_id: "forkyard",
  });
  assert.deepEqual(forms, Array(2).fill(["POST", undefined, ...form]));
});

test("a store that is out of reach does not stop the pull of a public image", async () => {
  const { reference } = await registry("public", () => false);
  const { status, stderr } = await dockerWith({ credsStore: "absent" }).attempt("image", "pull", reference);
  assert.equal(status, 0, stderr);
  assert.match(stderr, /warning: .*docker-credential-absent/);
});

test("a login that expires says so when it is stored, in the list, and when a pull fails for it", async () => {
  const host = await listen(refusing(403, "denied"));
  const expiration = 1_700_000_000;
  const logIn = (password) =>
    commandLineOf(server).feed(password, "image", "login", host, "--username", "AWS");
  assert.equal((await logIn("lasting")).stderr, "");
  assert.doesNotMatch((await pull(`${host}/app`)).text, /expired/);
  assert.match(
    (await logIn(btoa(JSON.stringify({ payload: "x", expiration })))).stderr,
    /warning: .*expires by 2023/,
  );
  const { logins } = await server.call("GET", `${OURS}/registry-logins`);
  assert.partialDeepStrictEqual(logins, [{ registry: host, expiresAt: expiration * 1000 }]);
  assertRefusal(await pull(`${host}/app`), 400, "image_pull_failed", "login has expired");
});
