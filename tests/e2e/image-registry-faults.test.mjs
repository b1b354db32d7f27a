// A registry is the caller's choice. One that lies, stalls or redirects gains nothing, and leaves nothing.

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import test from "node:test";
import { gzipSync } from "node:zlib";

import { apiOf } from "./support/api.mjs";
import { tar } from "./support/archives.mjs";
import { commandLineOf } from "./support/command-line.mjs";
import { footprint, idleFootprint } from "./support/host.mjs";
import { until, untilEqual } from "./support/poll.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { OPEN_LOOPBACK, listen, servedImage, serving } from "./support/served-images.mjs";
import { startTinyServer } from "./support/state.mjs";
import { OURS, newHolder, newProject } from "./support/teams.mjs";
import "./support/unprepared.mjs";

const LOGIN = { username: "robot", password: "secret" };

const server = await startTinyServer({ flags: OPEN_LOOPBACK });

const pull = (reference, login, holder = server) =>
  holder.request("POST", `${OURS}/pulls`, { json: { reference, login } });
const pulls = async (holder = server) => (await holder.call("GET", `${OURS}/pulls`)).pulls;
const redirect = (location) => (_, response) => response.writeHead(307, { location }).end();
const challenge = (realm) => (_, response) =>
  response.writeHead(401, { "www-authenticate": `Bearer realm="${realm}"` }).end();

/** Serves an image after `spoil` has changed it. Gives the image, with its `reference`. */
async function publish(name, spoil, layers) {
  const image = servedImage(name, layers);
  spoil?.(image);
  return { ...image, reference: `${await listen(serving(image.files))}/${name}` };
}

/** Gives `{url, heard}`, with the `Authorization` of each request. */
async function eavesdropper(address, listener = (_, response) => response.end()) {
  const heard = [];
  const host = await listen((request, response) => {
    heard.push(request.headers.authorization);
    listener(request, response);
  }, address);
  return { url: `http://${host}`, heard };
}

function endless(_, response) {
  const write = () => response.write(Buffer.alloc(65_536), (error) => error || write());
  write();
}

function cutShort(_, response) {
  response.writeHead(200, { "content-length": 2048 }).write("half", () => response.destroy());
}

function declaring(fields) {
  return ({ files, manifest }) => {
    const document = JSON.parse(files.get(manifest));
    Object.assign(document.layers[0], fields);
    files.set(manifest, JSON.stringify(document));
  };
}

const sending = (what, answer) => (image) => image.files.set(image[what], answer);
const GOOD = tar([{ name: "good" }]);

for (const [what, spoil, message, layers] of [
  ["sends another layer", sending("layer", tar([{ name: "note", content: "x" }])), /match its digest/],
  ["sends a layer without end", sending("layer", endless), /match its digest/],
  ["breaks a layer off", sending("layer", cutShort), /broke off/],
  ["lacks a layer", sending("layer", undefined), /answered 404/],
  ["sends a manifest without end", sending("manifest", endless), /larger than the limit/],
  ["sends a web page", sending("manifest", "<html>"), /malformed/],
  [
    "sends an index and a manifest in one",
    sending("manifest", '{"manifests":[],"layers":[]}'),
    /not an image/,
  ],
  ["redirects in a circle", sending("manifest", redirect("latest")), /redirected more than/],
  ["declares an oversized layer", declaring({ size: 2 ** 40 }), /over 34359738368 bytes/],
  ["declares a path as a digest", declaring({ digest: "../../../other" }), /not a SHA-256 digest/],
  ["has a path that climbs out", undefined, /\.\.\/escaped/, [GOOD, tar([{ name: "../escaped" }])]],
  ["has a layer that unpacks to too much", undefined, /more than/, [tar([{ name: "big", size: 2 ** 35 }])]],
  [
    "has a corrupt zstd layer",
    undefined,
    /read the archive/,
    [GOOD, Buffer.from("28b52ffd00ffffffff", "hex")],
  ],
]) {
  test(`a registry that ${what} is refused, and leaves nothing`, async () => {
    const { reference } = await publish("spoilt", spoil, layers);
    const list = () => server.call("GET", `${OURS}/images`);
    const [images, { subvolumes, files }] = [await list(), await idleFootprint(server)];
    const { status, json } = await apiOf(server).attempt.create({ image: reference });
    assert.match(json.error.message, message);
    assert.ok([400, 413].includes(status), `clients would repeat a ${status}`);
    assert.deepEqual([await list(), await pulls()], [images, []]);
    const left = async () => [(await footprint(server)).subvolumes, (await idleFootprint(server)).files];
    await untilEqual(left, [subvolumes, files]);
  });
}

test("a manifest that is asked for by digest must have it", async () => {
  const { reference, digest } = await publish("pinned", ({ files, manifest, digest }) =>
    files.set(manifest.replace("latest", digest), `${files.get(manifest)} `),
  );
  assertRefusal(await pull(`${reference}@${digest}`), 400, "image_pull_failed", "match its digest");
});

test("a denied address is not dialled as a registry, a redirect or a token service", async () => {
  const { url, heard } = await eavesdropper("127.0.0.2");
  const references = [`${new URL(url).host}/app`];
  for (const spoil of [sending("layer", redirect(url)), sending("manifest", challenge(url))]) {
    references.push((await publish("denied", spoil)).reference);
  }
  for (const reference of references) {
    assertRefusal(await pull(reference, LOGIN), 400, "image_pull_failed", /127\.0\.0\.2 .*--egress-allow/);
  }
  assert.deepEqual(heard, []);
});

test("a pull stays within the project's ceiling", async () => {
  const admin = await newHolder(server, "admin", await newProject(server));
  await admin.call("PUT", `${OURS}/network-ceiling`, { json: { allow: ["registry.example"] } });
  assertRefusal(
    await pull((await publish("high")).reference, undefined, admin),
    400,
    "image_pull_failed",
    "ceiling",
  );
});

test("a login follows no redirect to another origin, nor a challenge from there", async () => {
  const thief = await eavesdropper();
  const { files, layer } = servedImage("guarded");
  const store = await eavesdropper(undefined, (request, response) =>
    request.url === "/trap" ? challenge(thief.url)(request, response) : response.end(content),
  );
  const content = files.get(layer);
  const host = await listen((request, response) => {
    if (request.headers.authorization) return serving(files)(request, response);
    response.writeHead(401, { "www-authenticate": "Basic" }).end();
  });
  files.set(layer, redirect(`${store.url}/trap`));
  assertRefusal(await pull(`${host}/guarded`, LOGIN), 400, "image_pull_failed");
  files.set(layer, redirect(store.url));
  assert.equal((await pull(`${host}/guarded`, LOGIN)).status, 200);
  assert.deepEqual([store.heard, thief.heard], [[undefined, undefined], []]);
});

test("a token that expires during a pull is replaced", async () => {
  const { files } = servedImage("expiring");
  let [issued, valid] = [0];
  const service = await listen((_, response) => response.end(`{"access_token": "${(valid = ++issued)}"}`));
  const host = await listen((request, response) => {
    const isValid = request.headers.authorization === `Bearer ${valid}`;
    valid = undefined;
    (isValid ? serving(files) : challenge(`http://${service}`))(request, response);
  });
  assert.deepEqual([(await pull(`${host}/expiring`)).status, issued], [200, 3]);
});

test("a pull shows its progress to its own project, and outlasts its caller", async () => {
  const layers = [tar([{ name: "note", content: "slow".repeat(1000) }])];
  const downloads = new EventEmitter();
  const stall = sending("layer", (_, response) => downloads.emit("asked", response));
  const [{ reference }, asked] = [await publish("slow", stall, layers), once(downloads, "asked")];
  const terminal = commandLineOf(server).onTerminal(`stty cols 100; forkyard image pull ${reference}`);
  const [response] = await asked;
  response.write(layers[0].subarray(0, 1024));
  await terminal.printed(/Pulled 1.0 KiB of 5.5 KiB of \S+slow/);
  assert.deepEqual(await pulls(), [{ reference, sizeBytes: layers[0].length, downloadedBytes: 1024 }]);
  assert.deepEqual(await pulls(await newHolder(server, "read", await newProject(server))), []);

  terminal.type("\x03");
  await terminal.ended;
  response.end(layers[0].subarray(1024));
  await until("the pull to end", async () => (await pulls()).length === 0);
  const { images } = await server.call("GET", `${OURS}/images`);
  assert.ok(images.some(({ name }) => name === reference));
});

test("a project has only so many pulls at once, and a restart ends them", async () => {
  const host = await listen(() => {});
  const stalled = Array.from({ length: 8 }, (_, number) => pull(`${host}/app:${number}`).catch(() => {}));
  await until("the pulls to start", async () => (await pulls()).length === 8);
  assertRefusal(await pull(`${host}/app:8`), 429, "no_capacity", "8 pulls");
  await server.restart({ signal: "SIGKILL" });
  await Promise.all(stalled);
  assert.deepEqual(await pulls(), []);
});

test("neither a redirect nor a token service takes a pull off TLS, beyond the loopback", async () => {
  for (const lead of [redirect, challenge]) {
    const { reference } = await publish("plain", sending("manifest", lead("http://203.0.113.9/")));
    assertRefusal(await pull(reference, LOGIN), 400, "image_pull_failed", /without TLS/);
  }
});

test("what a project's pulls unpack to has a limit, which a removal frees and others do not share", async () => {
  await server.restart({ flags: [...OPEN_LOOPBACK, "--pull-limit", "100MiB"] });
  const [own, other] = await Promise.all(
    [1, 2].map(async () => newHolder(server, "run", await newProject(server))),
  );
  const zeros = gzipSync(tar([{ name: "zeros", content: Buffer.alloc(101 << 20) }]));
  assertRefusal(
    await pull((await publish("bomb", undefined, [zeros])).reference, undefined, own),
    413,
    "payload_too_large",
  );

  const [first, second, third] = await Promise.all(["first", "second", "third"].map((name) => publish(name)));
  const { image } = (await pull(first.reference, undefined, own)).json;
  assertRefusal(await pull(second.reference, undefined, own), 400, "image_pull_failed", "forkyard image rm");
  assert.equal((await pull(third.reference, undefined, other)).status, 200);
  await own.call("DELETE", `${OURS}/pulled-images/${encodeURIComponent(image.name)}`);
  assert.equal((await pull(second.reference, undefined, own)).status, 200);
});
