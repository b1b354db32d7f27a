// The README, the tutorial and the guides work as they are written, and print what they show.
//
// manual/page.mjs says how to write a block. The pages share one data directory, and each has its own shell.

import assert from "node:assert/strict";
import fs from "node:fs";
import { dirname, join, resolve } from "node:path";
import test from "node:test";

import { KITS } from "./engines/engine.mjs";
import { shows, stepsOf } from "./manual/page.mjs";
import { openShell } from "./manual/shell.mjs";
import { startHttpsHost } from "./network/https-host.mjs";
import { until } from "./support/poll.mjs";
import { E2E_IMAGE, E2E_ROOT, FORKYARD_BIN, REPOSITORY, succeed } from "./support/programs.mjs";
import { PYTHON } from "./support/python.mjs";
import { scriptedModel } from "../agents/model.mjs";

const MODEL_KEY = "the-model-key";
const MODULES = join(REPOSITORY, "node_modules");
const PI = join(REPOSITORY, "tests/agents/pi/node_modules/@earendil-works");

const root = fs.mkdtempSync(join(E2E_ROOT, "manual-"));
const dataDir = join(root, "data");
fs.chmodSync(root, 0o755);
for (const directory of ["bin", "etc", "backups"]) fs.mkdirSync(join(root, directory));
fs.symlinkSync(FORKYARD_BIN, join(root, "bin/forkyard"));

/** Keeps the pages away from this host's own installation. */
const relocate = (text) =>
  text
    .replaceAll("/var/lib/forkyard", dataDir)
    .replaceAll("/etc/forkyard", join(root, "etc"))
    .replaceAll("/var/backups", join(root, "backups"));

const model = scriptedModel({ key: MODEL_KEY, command: "sed -i 's/a - b/a + b/' add.mjs" });
const host = await startHttpsHost(model, [
  "api.anthropic.com",
  "sandboxes.example.com",
  "*.previews.example",
]);
fs.writeFileSync(join(root, "resolv.conf"), host.resolvConf, { mode: 0o644 });

const ENV = {
  PATH: `${join(root, "bin")}:${process.env.PATH}`,
  PYTHONDONTWRITEBYTECODE: "1",
  FORKYARD_DATA_DIR: dataDir,
  FORKYARD_ENGINES_DIR: KITS,
  ANTHROPIC_API_KEY: MODEL_KEY,
};

// The tests are root already, so all that is left of sudo is that it drops the caller's variables.
const PRELUDE = `mount --bind '${root}/resolv.conf' /etc/resolv.conf &&
  sudo() { env -u FORKYARD_URL -u FORKYARD_TOKEN "$@"; }`;

const serve = (flags) => ({
  command: `forkyard serve ${flags} 2>>server.log &`,
  output: "Forkyard is listening on …\n...",
  status: 0,
});
const quietly = (command) => ({ command, output: "...", status: 0 });
const link = (target, name) => quietly(`mkdir -p ${dirname(name)} && ln -s '${target}' ${name}`);

/** What a guide takes from the tutorial. The import is there for a guide that runs alone. */
const AFTER_THE_TUTORIAL = [
  serve(host.flags.join(" ")),
  quietly("export FORKYARD_TOKEN=$(cat /var/lib/forkyard/admin-token)"),
  quietly(`forkyard run true || forkyard image import default '${E2E_IMAGE}'`),
];

const newestSdk = link(join(MODULES, "sandbox-5"), "node_modules/@vercel/sandbox");
const nodeClient = link(join(REPOSITORY, "clients/node"), "node_modules/forkyard");

/** For each command that is not run, the steps that leave what the rest of its page needs. */
const STAND_INS = {
  "make install image": [link(MODULES, "node_modules"), link(E2E_IMAGE, "target/images/default.tar")],
  "npm install @vercel/sandbox sandbox": [
    newestSdk,
    link(join(MODULES, ".bin/sandbox"), "node_modules/.bin/sandbox"),
  ],
  "npm install path/to/forkyard/clients/node": [nodeClient],
  "npm install @vercel/sandbox path/to/forkyard/clients/node": [newestSdk, nodeClient],
  "python3 -m venv .venv && . .venv/bin/activate && pip install vercel-sandbox": [
    quietly(`PATH='${dirname(PYTHON)}':$PATH`),
  ],
  "forkyard exec setup npm install --global @earendil-works/pi-coding-agent": [
    quietly(`forkyard cp '${PI}'/pi-coding-agent/{dist,package.json} setup:pi/`),
    quietly(`forkyard cp '${PI}/chord' setup:pi/node_modules/@earendil-works/`),
    quietly("forkyard exec setup --sudo ln -s /vercel/pi/dist/bundle/cli.js /usr/local/bin/pi"),
  ],
  "sudo systemctl restart forkyard": [
    ...["api", "previews"].flatMap((name) => [
      link(join(host.directory, "certificate.pem"), `/etc/forkyard/${name}.pem`),
      link(join(host.directory, "key.pem"), `/etc/forkyard/${name}.key`),
    ]),
    quietly(`export {SSL_CERT_FILE,CURL_CA_BUNDLE}='${host.directory}/authority.pem'`),
    quietly("kill $! && wait $!"),
    serve("--config /etc/forkyard/server.toml"),
  ],
};

async function type(shell, place, { command, output, status }) {
  const outcome = await shell.run(relocate(command));
  if (command.endsWith("&")) {
    const ended = async () => (await shell.run("kill -0 $!")).status !== 0;
    await until(`${place} to print`, async () => outcome.printed().endsWith("\n") || (await ended()));
  }
  const printed = outcome.printed();
  const report = `${place}\n$ ${command}\n${printed}(exit status ${outcome.status})\n`;
  assert.equal(outcome.status, status, `${report}The page expects the status ${status}.`);
  assert.ok(shows(relocate(output), printed), `${report}The page shows:\n${output}`);
}

/** Does what a page says, after the steps `before`, and then takes its server down. */
async function follow(context, page, before = []) {
  const outputs = fs.mkdtempSync(join(root, "page-"));
  const cwd = join(outputs, "home");
  fs.mkdirSync(cwd);
  const shell = openShell({ cwd, env: { ...ENV, HOME: cwd }, outputs });
  context.after(async () => {
    const log = join(cwd, "server.log");
    if (!context.passed && fs.existsSync(log)) context.diagnostic(fs.readFileSync(log, "utf8"));
    shell.close();
    if (fs.existsSync(join(dataDir, "keeper"))) await succeed([FORKYARD_BIN, "down", "--data-dir", dataDir]);
  });

  const steps = stepsOf(fs.readFileSync(join(REPOSITORY, page), "utf8"));
  assert.ok(
    steps.some(({ output }) => output),
    `${page} shows no output to check`,
  );
  for (const step of [quietly(PRELUDE), ...before]) await type(shell, `before ${page}`, step);
  for (const step of steps) {
    const place = `${page}:${step.line}`;
    if (step.file) fs.writeFileSync(resolve(cwd, relocate(step.file)), relocate(step.content));
    else if (step.command) await type(shell, place, step);
    else
      for (const standIn of STAND_INS[step.notRun] ?? []) await type(shell, `instead of ${place}`, standIn);
  }
}

test.after(() => fs.rmSync(root, { recursive: true }));

for (const page of ["README.md", "docs/tutorial.md"]) test(page, (context) => follow(context, page));

// This one goes last, since its server takes port 443 from the model.
const PRODUCTION = "docs/guides/going-to-production.md";

for (const page of fs.globSync("docs/guides/**/*.md", { cwd: REPOSITORY }).sort()) {
  if (page !== PRODUCTION) test(page, (context) => follow(context, page, AFTER_THE_TUTORIAL));
}

test(PRODUCTION, (context) => {
  host.web.close();
  return follow(context, PRODUCTION, AFTER_THE_TUTORIAL);
});

test("a block that would not be run is refused, unless it is marked", () => {
  for (const [markdown, reason] of [
    ["Run:\n\n```sh\nls\n```\n", /neither a console block nor a named file/],
    ["Run:\n\n```console\nls\n```\n", /must start with a command/],
    ["- Run:\n  ```console\n  $ ls\n  ```\n", /not in the form/],
    ["Run:\n\n    ls\n", /not in the form/],
    ["Save `a.js`:\n\n```js\n1\n```\n", /no later command uses a\.js/],
    ["<!-- not run: slow -->\n```console\n$ ls\na\n```\n", /not run shows output/],
  ]) {
    assert.throws(() => stepsOf(markdown), reason);
  }
  const block = "```console\n$ ls\n```\n";
  assert.deepEqual(stepsOf(`<!-- not run: slow -->\n${block}\n${block}`), [
    { line: 3, notRun: "ls" },
    { line: 7, command: "ls", output: "", status: 0 },
  ]);
});

test("output must be what the page shows, but for its gaps", () => {
  assert.ok(shows("a  (…)\n...\nd\n", "a (1)\nb\nc\nd\n\n"));
  for (const [shown, printed] of [
    ["", "a\n"],
    ["a\n", ""],
    ["a\n", "a\nb\n"],
    ["a…\n", "a\nb\n"],
    ["a.\n", "ab\n"],
    ["...\nb\n", "ab\n"],
  ]) {
    assert.ok(!shows(shown, printed), `${JSON.stringify(shown)} passed for ${JSON.stringify(printed)}`);
  }
});
