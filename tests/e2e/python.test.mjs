// Python's official SDK and our own client pass the tests in tests/python, asynchronous and blocking.
// PYTEST_ADDOPTS='-k WORD' picks some of them.

import assert from "node:assert/strict";
import fs from "node:fs";
import { dirname, join } from "node:path";
import test from "node:test";

import { CREDENTIALS, startInternet } from "./network/internet.mjs";
import { imageEntries, tar } from "./support/archives.mjs";
import { E2E_ROOT, REPOSITORY, execute, succeed } from "./support/programs.mjs";
import { PYTHON, WITH_PACKAGE } from "./support/python.mjs";
import { servedImage } from "./support/served-images.mjs";
import { startServer } from "./support/server.mjs";

const TESTS = join(REPOSITORY, "tests/python");

/** What turns a program for the asynchronous clients into one for the blocking clients, line for line. */
const TO_BLOCKING = [
  [/\b(async|await) /g, ""],
  ["from vercel import sandbox as sdk", "from vercel.sandbox import sync as sdk"],
  ["sdk.SandboxClient", "sdk.SyncSandboxClient"],
  ["AsyncForkyard", "Forkyard"],
  [".aclose(", ".close("],
  [".receive(", ".read("],
  [".send(", ".write("],
];

const internet = await startInternet();
const server = await startServer({
  resolvConf: internet.resolvConf,
  flags: ["--extra-ca", internet.authority],
  env: { SSL_CERT_FILE: internet.authority },
});

const published = `printf served >note
  git init --quiet --initial-branch=main app.git; cd app.git
  echo committed >note; git add note; git -c user.name=test -c user.email=test@host.example commit -qm note
  git archive --output ../app.tgz HEAD`;
const isolated = { GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1" };
await succeed(["sh", "-ec", published], { cwd: internet.directory, env: isolated });
for (const [path, content] of servedImage("app").files) {
  fs.mkdirSync(join(internet.directory, dirname(path)), { recursive: true });
  fs.writeFileSync(join(internet.directory, path), content);
}

const scratch = fs.mkdtempSync(join(E2E_ROOT, "python-"));
const env = {
  ...WITH_PACKAGE,
  ...server.clientEnv,
  E2E_AUTHORIZATION: `Basic ${btoa(`${CREDENTIALS.username}:${CREDENTIALS.password}`)}`,
  E2E_TINY_IMAGE: join(scratch, "tiny.tar"),
};
fs.writeFileSync(env.E2E_TINY_IMAGE, tar(imageEntries([tar([{ name: "file" }])])));

async function pytest(directory) {
  const { status, stdout, stderr } = await execute([PYTHON, "-m", "pytest"], { cwd: directory, env });
  console.log(stdout + stderr);
  assert.equal(status, 0, "pytest failed; its report is above");
}

test("the asynchronous Python clients", () => pytest(TESTS));

test("the blocking Python clients", async () => {
  for (const name of fs.readdirSync(TESTS).filter((name) => /\.(py|ini)$/.test(name))) {
    const source = fs.readFileSync(join(TESTS, name), "utf8");
    const blocking = TO_BLOCKING.reduce((text, [from, to]) => text.replaceAll(from, to), source);
    fs.writeFileSync(join(scratch, name), blocking);
  }
  await pytest(scratch);
});
