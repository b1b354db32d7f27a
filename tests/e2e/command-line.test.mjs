// The command line: settings from flags, variables and a file, the host check, and errors.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { imageEntries, tar } from "./support/archives.mjs";
import { FORKYARD_BIN, execute, succeed } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { emptyServer } from "./support/server.mjs";

function forkyard(args, env) {
  return execute([FORKYARD_BIN, ...args], { env });
}

function assertFails({ status, stdout, stderr }, ...words) {
  assert.ok(status === 1 || status === 2, `it ended with ${status}: ${stdout}${stderr}`);
  for (const word of words) assert.ok(stderr.includes(word), `expected ${word} in: ${stderr}`);
}

function writeIn(server, name, content) {
  fs.writeFileSync(join(server.home, name), content);
  return join(server.home, name);
}

test("a new server has no images, and says how to get one", async (context) => {
  const server = emptyServer(context);
  await server.start();
  assert.deepEqual(JSON.parse((await server.cli("--json", "image", "list")).stdout), { images: [] });
  assert.match((await server.cli("image", "list")).stdout, /forkyard image build default/);
  assertRefusal(
    await server.request("POST", "/v2/sandboxes"),
    404,
    "not_found",
    "forkyard image build default",
  );
  assertFails(await server.cli("create"), "forkyard image build default");
});

test("a host without CAs can use plain HTTP, and is told what HTTPS needs", async (context) => {
  const server = emptyServer(context);
  await server.start();
  const env = { ...server.clientEnv, SSL_CERT_FILE: "/dev/null", SSL_CERT_DIR: "/nonexistent" };
  assert.match(await succeed([FORKYARD_BIN, "ls"], { env }), /forkyard create/);
  const FORKYARD_URL = server.url.replace("http", "https");
  assertFails(await forkyard(["ls"], { ...env, FORKYARD_URL }), "ca-certificates", "SSL_CERT_FILE");
});

test("bash completes commands and options, and other shells get a script", async () => {
  const script = `source <("$0" completions bash)
    COMP_WORDS=(forkyard "$@") COMP_CWORD=$#; _forkyard forkyard "\${COMP_WORDS[-1]}" "\${COMP_WORDS[-2]}"
    echo "\${COMPREPLY[*]}"`;
  const complete = (...words) => succeed(["bash", "-c", script, FORKYARD_BIN, ...words]);
  assert.equal(await complete("sna"), "snapshot\n");
  assert.equal(await complete("create", "--vc"), "--vcpus\n");
  for (const shell of ["zsh", "Fish"])
    assert.match(await succeed([FORKYARD_BIN, "completions", shell]), /vcpus/);
});

test("a client takes a pasted address and key, and names the variable or file that is wrong", async (context) => {
  const server = emptyServer(context);
  await server.start();
  const list = (env) => forkyard(["image", "list"], { ...server.clientEnv, ...env });
  assert.equal(
    (await list({ FORKYARD_URL: `${server.url}/`, FORKYARD_TOKEN: `${server.token}\r\n` })).status,
    0,
  );
  assertFails(await list({ FORKYARD_TOKEN: "" }), "FORKYARD_TOKEN", "admin-token");
  assertFails(await list({ FORKYARD_TOKEN: "made-up" }), "FORKYARD_TOKEN");
  assertFails(await list({ FORKYARD_URL: "not a URL" }), "FORKYARD_URL");
  assertFails(await server.cli("image", "import", "name", "missing.tar"), "missing.tar", "No such file");
  assertFails(await server.cli("image", "import", "name", server.home), server.home, "directory");
  assertFails(await server.cli("image", "import", "../name", writeIn(server, "empty.tar", "")), "name");

  const refused = await forkyard(["image", "list", "--json"], {
    ...server.clientEnv,
    FORKYARD_TOKEN: "made-up",
  });
  assert.deepEqual([refused.status, JSON.parse(refused.stdout).error.code], [1, "forbidden"]);
  const down = await succeed([FORKYARD_BIN, "down", "--json", "--data-dir", server.dataDir]);
  assert.deepEqual(JSON.parse(down), { stopped: 0 });
  assertFails(await list(), server.url, "forkyard serve");
});

test("a flag beats a variable, which beats the file", async (context) => {
  const server = emptyServer(context);
  const settings = [
    `data-dir = "${server.dataDir}"`,
    "",
    'listen = "127.0.0.1:0"',
    "max-vcpus = 4",
    'max_timeout = "1h"',
  ];
  const config = ["--config", writeIn(server, "settings.toml", settings.join("\r\n"))];
  const archive = writeIn(server, "image.tar", tar(imageEntries([tar([{ name: "file" }])])));

  for (const [env, flags, vcpus] of [
    [{}, [], 4],
    [{ FORKYARD_MAX_VCPUS: "6" }, [], 6],
    [{ FORKYARD_MAX_VCPUS: "6" }, ["--max-vcpus", "8"], 8],
  ]) {
    server.env = env;
    await server.start([...config, ...flags]);
    await server.cli("image", "import", "tiny", archive);
    const create = (json) => server.request("POST", "/v3/sandboxes", { json: { image: "tiny", ...json } });
    assert.equal((await create({ resources: { vcpus }, timeout: 3_600_000 })).status, 200);
    assertRefusal(await create({ resources: { vcpus: vcpus + 2 } }), 400, "bad_request", "vcpus");
    assertRefusal(await create({ timeout: 3_600_001 }), 400, "bad_request", "timeout");
    await server.kill();
  }
  assert.deepEqual(JSON.parse(await succeed([FORKYARD_BIN, "down", "--json", ...config])), { stopped: 3 });
});

test("a bad setting is refused by name before anything is made", async (context) => {
  const server = emptyServer(context);
  const serve = (flags, env) => forkyard(["serve", "--data-dir", server.dataDir, ...flags], env);
  const withFile = (text) => serve(["--config", writeIn(server, "bad.toml", text)]);

  for (const [flag, value] of [
    ["--listen", "nowhere"],
    ["--egress-allow", "192.0.2.0/33"],
    ["--memory-per-vcpu", "lots"],
    ["--disk-limit", "1"],
    ["--max-processes", "0"],
    ["--max-timeout", "soon"],
    ["--extra-ca", writeIn(server, "not.pem", "no certificate")],
    ["--no-such-flag", "1"],
  ]) {
    assertFails(await serve([flag, value]), flag);
  }
  assertFails(await serve([], { FORKYARD_MAX_VCPUS: "many" }), "max-vcpus", "many");
  assertFails(await serve(["--config", "missing.toml"]), "missing.toml");
  assertFails(await withFile("max-vcpu = 4"), "bad.toml", "max-vcpu");
  assertFails(await withFile('disk-limit = "lots"'), "bad.toml", "disk-limit");
  assertFails(await withFile("not toml"), "bad.toml", "line 1");
  assert.equal(fs.existsSync(server.dataDir), false);
});

test("a taken address, a data directory that others can write, and one that is not ours are refused", async (context) => {
  const [running, other] = [emptyServer(context), emptyServer(context)];
  await running.start();
  const address = `127.0.0.1:${running.port}`;
  assertFails(await forkyard(["serve", "--data-dir", other.dataDir, "--listen", address]), address);

  fs.mkdirSync(other.dataDir);
  fs.chmodSync(other.dataDir, 0o777);
  assertFails(await forkyard(["serve", "--data-dir", other.dataDir]), other.dataDir, "chmod");
  assertFails(await forkyard(["down", "--data-dir", other.dataDir]), other.dataDir);
  assert.deepEqual(fs.readdirSync(other.dataDir), []);
});

test("doctor passes a host that runs sandboxes, and makes nothing", async (context) => {
  const { dataDir } = emptyServer(context);
  assert.match(await succeed([FORKYARD_BIN, "doctor", "--data-dir", dataDir]), /This host can run sandboxes/);
  const { ok, checks } = JSON.parse(await succeed([FORKYARD_BIN, "doctor", "--json", "--data-dir", dataDir]));
  assert.ok(ok && checks.length > 0 && checks.every((check) => check.ok));
  assert.equal(fs.existsSync(dataDir), false);
});

test("without root, doctor gives a fix for each failure, and serve asks for sudo", async (context) => {
  const server = emptyServer(context);
  // The build may lie where only root can reach it.
  const binary = join(server.home, "forkyard");
  fs.copyFileSync(FORKYARD_BIN, binary);
  const asNobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", binary];
  const run = (...args) => execute([...asNobody, ...args, "--data-dir", server.dataDir], { cwd: "/" });

  const { status, stdout } = await run("doctor", "--json");
  const failures = JSON.parse(stdout).checks.filter((check) => !check.ok);
  assert.equal(status, 1);
  assert.match(failures.find(({ name }) => name === "root").fix, /sudo/);
  assert.ok(failures.every(({ fix }) => fix));
  assertFails(await run("serve"), "sudo");
});
