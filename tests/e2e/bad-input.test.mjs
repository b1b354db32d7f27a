// Bad input gets a 4xx in Vercel's shape that names the field, and leaves nothing half-made.

import assert from "node:assert/strict";
import test from "node:test";
import { gzipSync } from "node:zlib";

import { tar } from "./support/archives.mjs";
import { peakMemoryDuring } from "./support/host.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { createSandbox, detach, sessionPath, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const sandbox = await createSandbox(test, server);
const session = sessionPath(sandbox);
const command = `${session}/cmd/${(await detach(sandbox, "sleep infinity")).cmdId}`;

const KIB = 1024;
const text = (bytes) => "x".repeat(bytes);
const variables = (count, bytes) =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => [`V${index}`, text(bytes)]));

/** Sends a request that must be refused, and checks that it made no sandbox and no command. */
async function assertRefused(path, options, ...refusal) {
  const state = async () => [await server.listSandboxes(), await server.call("GET", `${session}/cmd`)];
  const before = await state();
  assertRefusal(await server.request("POST", path, options), ...refusal);
  assert.deepEqual(await state(), before);
}

/** One test for each `[field, change]`: the body with that change is refused, naming the field. */
function testRefusals(what, path, body, code, cases) {
  for (const [field, change] of cases) {
    test(`${what} with ${JSON.stringify(change).slice(0, 70)} is refused, naming ${field}`, () =>
      assertRefused(path, { json: { ...body, ...change } }, 400, code, field));
  }
}

const BAD_ENVIRONMENTS = [
  ["env", { env: { A: 1 } }],
  ["env", { env: ["A=1"] }],
  ["env", { env: { "A=B": "1" } }],
  ["env", { env: { "": "1" } }],
  ["env.A", { env: { A: "a\0b" } }],
  ["env.A", { env: { A: text(128 * KIB) } }],
  ["env", { env: variables(6, 100 * KIB) }],
];

testRefusals("a create", "/v2/sandboxes", { projectId: server.projectId }, "bad_request", [
  ...["", "two words", "../up", "é", "sessions", "snapshots", "drives", text(129), 7].map((name) => [
    "name",
    { name },
  ]),
  ...[0, -1, 1.5, "5m", 5 * 86_400_000, 1e30].map((timeout) => ["timeout", { timeout }]),
  ...[0, 3, 34, -2, "2"].map((vcpus) => ["vcpus", { resources: { vcpus } }]),
  ["memory", { resources: { vcpus: 2, memory: 1000 } }],
  ["persistent", { persistent: "yes" }],
  ["runtime", { runtime: "cobol" }],
  ["runtime", { runtime: "node24", image: "default" }],
  ["tags", { tags: variables(6, 1) }],
  ["networkPolicy", { networkPolicy: { mode: "sometimes" } }],
  ["source", { source: { type: "floppy" } }],
  ["url", { source: { type: "git" } }],
  ["snapshotExpiration", { snapshotExpiration: 1000 }],
  ["keepLastSnapshots", { keepLastSnapshots: { count: 11 } }],
  ["timeOut", { timeOut: 60_000 }],
  ...BAD_ENVIRONMENTS,
]);

testRefusals("a create", "/v3/sandboxes", { projectId: server.projectId }, "not_supported", [
  ["networkId", { networkId: "network" }],
  ["credentials", { credentials: { npm: true } }],
  ["__engine", { __engine: "microvm" }],
]);

testRefusals("a command", `${session}/cmd`, { command: "true" }, "bad_request", [
  ...[undefined, "", "a\0b", ["true"], text(5000)].map((command) => ["command", { command }]),
  ...["one", [1], ["a\0b"], [text(128 * KIB)], Array(9).fill(text(127 * KIB))].map((args) => [
    "args",
    { args },
  ]),
  ["cwd", { cwd: "a\0b" }],
  ["sudo", { sudo: "true" }],
  ["timeout", { timeout: -1 }],
  ...BAD_ENVIRONMENTS,
]);

const signals = [undefined, 0, 65, -9, "SIGKILL"];
testRefusals(
  "a kill",
  `${command}/kill`,
  {},
  "bad_request",
  signals.map((signal) => ["signal", { signal }]),
);
testRefusals("stdin", `${command}/stdin`, {}, "bad_request", [
  ["data", { data: "not base64!" }],
  ["offset", { offset: -1 }],
]);
const durations = [undefined, 0, -1000, "1m"];
testRefusals(
  "an extension",
  `${session}/extend-timeout`,
  {},
  "bad_request",
  durations.map((duration) => ["duration", { duration }]),
);
for (const route of ["fs/read", "fs/mkdir"]) {
  const paths = [undefined, "", "a\0b", text(5000)];
  testRefusals(
    route,
    `${session}/${route}`,
    {},
    "bad_request",
    paths.map((path) => ["path", { path }]),
  );
}

test("an unknown image is not found, by name", () =>
  assertRefused("/v3/sandboxes", { json: { image: "no-such-image" } }, 404, "not_found", "no-such-image"));

test("arguments and an environment just under the limits reach the program", async () => {
  const args = ["-c", 'printf %s "$@" "$V0$V1$V2$V3" | wc -c', "bash", ...Array(7).fill(text(128 * KIB - 1))];
  const finished = await sandbox.runCommand({ cmd: "bash", args, env: variables(4, 127 * KIB) });
  assert.equal(await finished.output(), `${7 * (128 * KIB - 1) + 4 * 127 * KIB}\n`);
});

for (const [what, body] of [
  ["cut short", '{"name": "a'],
  ["not an object", "[]"],
  ["not UTF-8", Buffer.from('{"name": "\xff"}', "latin1")],
  ["followed by more", "{} {}"],
  ["nested 5,000 deep", `{"__x": ${"[".repeat(5000)}${"]".repeat(5000)}}`],
]) {
  test(`a body that is ${what} is refused`, () =>
    assertRefused("/v2/sandboxes", { body }, 400, "bad_request"));
}

test("a body over 4 MiB is refused without being held, whether or not it states its length", async () => {
  const body = JSON.stringify({ __padding: text(64 * KIB * KIB) });
  const growth = await peakMemoryDuring(server.pid, async () => {
    await assertRefused("/v2/sandboxes", { body }, 413, "payload_too_large");
    await assertRefused("/v2/sandboxes", { body: new Blob([body]).stream() }, 413, "payload_too_large");
  });
  assert.ok(growth < 32 * KIB * KIB, `the server grew by ${growth} bytes`);
});

const archive = gzipSync(tar([{ name: "file", content: "content" }]));
for (const [what, body] of [
  ["not an archive", "some text"],
  ["not a tar", gzipSync(text(2000))],
  ["cut short", archive.subarray(0, 40)],
  ["a device", gzipSync(tar([{ name: "file", type: "device" }]))],
]) {
  test(`an upload that is ${what} is refused, and writes nothing`, async () => {
    await assertRefused(`${session}/fs/write`, { body }, 400, "bad_request");
    assert.equal(await shell(sandbox, "ls -A"), "");
  });
}

test("unknown routes, methods and ids are refused in the same shape", async () => {
  for (const path of [
    "/v9/sandboxes",
    "/v2/sandboxes/missing",
    `/v2/sandboxes/sessions/sbx_${text(28)}`,
    `${session}/cmd/cmd_${"0".repeat(28)}`,
    `${session}/cmd/cmd_${"0".repeat(28)}/logs`,
  ]) {
    assertRefusal(await server.request("GET", path), 404, "not_found");
  }
  assertRefusal(await server.request("PUT", "/v2/sandboxes"), 405, "method_not_allowed");
  for (const path of [
    "/v2/sandboxes/sessions/..%2F..%2Fkeeper",
    `${session}/cmd/%00/logs`,
    "/v2/sandboxes/%ff",
  ]) {
    const { status, json, text: seen } = await server.request("GET", path);
    assert.ok([400, 404].includes(status) && json?.error.code, `${path}: ${status} ${seen}`);
  }
});
