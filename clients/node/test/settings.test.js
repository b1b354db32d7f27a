/** The two variables, as people really type them. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { parseCredentials, parseServer, parseToken } from "../src/settings.js";
import { KEY, makeKey } from "./support.js";

test("letter case, white space and trailing slashes do not change an address", () => {
  for (const text of ["http://box:81", "http://box:81/", "http://box:81//", " HTTP://Box:81/\r\n"]) {
    assert.deepEqual(parseServer(text), { secure: false, host: "box", port: 81 });
  }
});

test("an address gets its scheme's port, and a blank one is the default", () => {
  assert.deepEqual(parseServer("https://[::1]"), { secure: true, host: "::1", port: 443 });
  assert.deepEqual(parseServer("http://box"), { secure: false, host: "box", port: 80 });
  assert.deepEqual(parseServer(" "), { secure: false, host: "127.0.0.1", port: 7440 });
});

test("an address that cannot be honoured is refused, without repeating a password", () => {
  for (const text of ["box:7440", "127.0.0.1:7440", "ftp://box", "http://", "http://box:99999"]) {
    assert.throws(() => parseServer(text), /FORKYARD_URL must be an http or https URL/);
  }
  for (const text of ["http://box/api", "http://box?a", "http://box#a", "http://me:secret@box"]) {
    assert.throws(() => parseServer(text), /FORKYARD_URL cannot have .*: use http:\/\/box$/);
  }
});

test("a key gives its claims, with or without a line end", () => {
  for (const text of [KEY, ` ${KEY}\r\n`]) {
    assert.deepEqual(parseCredentials(text), { token: KEY, teamId: "team_ours", projectId: "prj_ours" });
  }
});

test("a missing or malformed key is refused", () => {
  for (const text of [undefined, "", "\n"]) {
    assert.throws(() => parseCredentials(text), /FORKYARD_TOKEN is not set/);
  }
  const lacking = [null, { owner_id: "team" }, { owner_id: 1, project_id: "prj" }].map(makeKey);
  for (const text of ["opaque", "a.b.c", `Bearer ${KEY}`, `${KEY}\nX-Other: 1`, ...lacking]) {
    assert.throws(() => parseCredentials(text), /FORKYARD_TOKEN is not a JWT with owner_id and project_id/);
  }
});

test("a token that names no team and project takes them from the environment", () => {
  const token = makeKey({ iss: "https://issuer.example", sub: "job" });
  const env = { FORKYARD_TEAM: "acme", FORKYARD_PROJECT: "web\n" };
  assert.equal(parseToken(token), token);
  assert.throws(() => parseCredentials(token), /set FORKYARD_TEAM and FORKYARD_PROJECT/);
  assert.deepEqual(parseCredentials(token, env), { token, teamId: "acme", projectId: "web" });
  assert.equal(parseCredentials(KEY, env).teamId, "team_ours");
});
