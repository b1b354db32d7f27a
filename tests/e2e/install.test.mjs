// The three packages work outside the checkout. The .deb is only unpacked here: tests/slow installs it.

import assert from "node:assert/strict";
import fs from "node:fs";
import { dirname, join } from "node:path";
import test from "node:test";
import { gunzipSync } from "node:zlib";

import { WITHOUT_CHECKOUT, newDirectory, packed, unpackDeb } from "./support/packages.mjs";
import { REPOSITORY, succeed, withOnly } from "./support/programs.mjs";
import { PYTHON } from "./support/python.mjs";
import { createSandbox, shell } from "./support/sandboxes.mjs";
import { emptyServer, startServer } from "./support/server.mjs";

const root = await unpackDeb();
const binary = join(root, "usr/bin/forkyard");
const settings = join(root, "etc/forkyard/server.toml");
const server = await startServer({ binary, flags: ["--config", settings] });

/** Runs a client's program in `cwd`, with nothing in its environment but the server and the key. */
function runClient(cwd, ...command) {
  return succeed([...withOnly(server.clientEnv), ...command], { cwd });
}

test("the .deb's server runs a sandbox where the checkout is hidden", async (context) => {
  await server.down();
  server.prefix = WITHOUT_CHECKOUT;
  await server.start();
  assert.equal(await shell(await createSandbox(context, server), "echo packed"), "packed");
});

test("the .deb depends on the binary's libraries and the programs that it runs", async () => {
  const depends = await succeed(["dpkg-deb", "--field", packed(".deb"), "Depends"]);
  assert.match(depends, /^libc6 \(>= [\d.]+\), libgcc-s1 \(.*\), btrfs-progs, ca-certificates, nftables$/m);
});

test("the .deb has the licence texts of the crates and of xterm.js", async () => {
  const texts = String(gunzipSync(fs.readFileSync(join(root, "usr/share/doc/forkyard/crate-licences.gz"))));
  for (const name of [/^tokio-\d/, /^@xterm\/xterm-\d/, /^@xterm\/addon-fit-\d/]) {
    const section = texts.split("\n======== ").find((section) => name.test(section));
    assert.match(section, /Permission is hereby granted/);
  }
});

test("the examples in the .deb's settings file are valid settings", async (context) => {
  const other = emptyServer(context, { binary });
  const examples = fs.readFileSync(settings, "utf8").match(/(?<=^# )[a-z-]+ = .*$/gm);
  other.flags = ["--config", join(other.home, "examples.toml")];
  fs.writeFileSync(other.flags[1], examples.join("\n"));
  await other.start();
  assert.equal((await other.request("GET", "/healthz")).status, 200);
});

test("the .deb has each shell's completions where that shell looks", async () => {
  for (const [name, path] of Object.entries({
    bash: "bash-completion/completions/forkyard",
    zsh: "zsh/vendor-completions/_forkyard",
    fish: "fish/vendor_completions.d/forkyard.fish",
  })) {
    const script = fs.readFileSync(join(root, "usr/share", path), "utf8");
    assert.equal(script, await succeed([binary, "completions", name]));
  }
});

test("the npm tarball installs into a project, redirects its SDK and has the client", async () => {
  const app = newDirectory();
  fs.writeFileSync(join(app, "package.json"), "{}");
  await succeed(["npm", "install", "--offline", "--cache", newDirectory(), packed(".tgz")], { cwd: app });
  // There is no registry here to get the SDK from.
  fs.symlinkSync(join(REPOSITORY, "node_modules/@vercel"), join(app, "node_modules/@vercel"));
  const program = `
    import { Sandbox } from "@vercel/sandbox";
    import { Forkyard } from "forkyard";
    const command = await (await Sandbox.create()).runCommand("printf", ["from node"]);
    const { id } = await new Forkyard().getProject();
    console.log(await command.stdout(), id, import.meta.resolve("forkyard"));`;
  fs.writeFileSync(join(app, "app.mjs"), program);

  const installed = join(app, "node_modules/forkyard");
  const output = await runClient(app, process.execPath, "--import", "forkyard/register", "app.mjs");
  assert.ok(output.startsWith(`from node ${server.projectId} file://${installed}/`), output);
  const { exports } = JSON.parse(fs.readFileSync(join(installed, "package.json"), "utf8"));
  for (const file of [exports["."].types, "LICENSE"]) assert.ok(fs.existsSync(join(installed, file)), file);
});

test("the wheel installs into a virtual environment, redirects its SDK and has the client", async () => {
  const venv = newDirectory();
  const python = join(venv, "bin/python");
  await succeed([PYTHON, "-m", "venv", "--without-pip", venv]);
  // There is no registry here either, so the environment borrows the SDK and the wheel's dependencies.
  const packagesOf = async (python) =>
    (await succeed([python, "-c", "import site; print(site.getsitepackages()[0])"])).trim();
  const packages = await packagesOf(python);
  fs.writeFileSync(join(packages, "borrowed.pth"), await packagesOf(PYTHON));
  await succeed([python, "-m", "pip", "install", "--no-index", packed(".whl")], { cwd: venv });
  const program = `
import forkyard.register
from vercel.sandbox import sync
with sync.create_sandbox() as sandbox:
    sandbox.run_process("echo", ["from python"])
print(forkyard.Forkyard().get_project()["id"], forkyard.__file__)`;

  const installed = join(packages, "forkyard/__init__.py");
  const output = await runClient(venv, python, "-B", "-u", "-c", program);
  assert.equal(output, `from python\n${server.projectId} ${installed}\n`);
  assert.ok(fs.existsSync(join(dirname(installed), "py.typed")));
});
