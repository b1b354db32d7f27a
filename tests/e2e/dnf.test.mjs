// What the legacy runtimes' `dnf` asks of apt, and what it refuses. packages.online.test.mjs really installs.

import assert from "node:assert/strict";
import test from "node:test";

import { attempt, createSandbox, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const sandbox = await createSandbox(test, server, { runtime: "node24" });
await sandbox.writeFiles([
  { path: "/tmp/bin/apt-get", content: '#!/bin/sh\nshift 2; echo "$@"', mode: 0o755 },
]);

/** Runs a script with an `apt-get` that prints its arguments. */
const withFakeApt = (script) => attempt(sandbox, `PATH=/tmp/bin:$PATH; ${script}`);

test("only the legacy runtimes have dnf and yum", async (context) => {
  const found = async (params) =>
    (await attempt(await createSandbox(context, server, params), "type -P dnf yum")).stdout;
  assert.equal(await found({ runtime: "python3.13" }), "/usr/bin/dnf\n/usr/bin/yum\n");
  assert.equal(await found({ image: "vercel/sandbox/universal" }), "");
});

test("apt can install every Debian package of the table, all together", async () => {
  const names = "awk '/^[^#]/ { $1 = \"\"; print }' /usr/share/forkyard/dnf/rpm-names | xargs -n 1 | sort -u";
  // apt would also take a name as a pattern, or as a virtual package.
  assert.equal(await shell(sandbox, `comm -23 <(${names}) <(apt-cache pkgnames | sort)`), "");
  assert.match(
    await shell(sandbox, `apt-get install -s --no-install-recommends $(${names})`),
    /^Inst libnss3 /m,
  );
});

const installs = (names) => `--yes update\n--yes install --no-install-recommends ${names}\n`;
const TOOLS = "autoconf automake bison build-essential flex gettext libtool pkgconf";

for (const [command, calls] of [
  ["dnf install -y --skip-broken -- nss libXi", installs("libnss3 libxi6")],
  ["yum --assumeyes install nss.$HOSTTYPE --setopt install_weak_deps=False", installs("libnss3")],
  ["dnf groupinstall -y 'Development Tools'", installs(TOOLS)],
  ["dnf group install -y development", installs(TOOLS)],
  ["dnf install -y @development-tools", installs(TOOLS)],
  ["dnf install -y git gcc-c++ nodejs", ""],
  ["dnf install -y nodejs", ""],
  ["dnf clean all", "clean\n"],
  ["dnf makecache", "update\n"],
  ["dnf update -y", "--yes update\n--yes upgrade\n"],
  ["dnf upgrade -y xz", "--yes update\n--yes install --only-upgrade xz-utils\n"],
]) {
  test(`${command} goes through apt, and says so`, async () => {
    const { exitCode, stdout, stderr } = await withFakeApt(`sudo ${command}`);
    assert.deepEqual([exitCode, stdout], [0, calls], stderr);
    assert.match(stderr, new RegExp(`^${command.slice(0, 3)}: this is Debian.* apt .*\n$`));
  });
}

for (const [command, reason] of [
  ["sudo dnf install -y --skip-broken nss unheard-of nodejs18", /for 'unheard-of' 'nodejs18'\n[^]*al2023/],
  ["sudo dnf install -y '' '*' '@' '$(id)' ./a.rpm", /for '' '\*' '@' '\$\(id\)' '\.\/a\.rpm'\n[^]*al2023/],
  ["sudo dnf groupinstall -y Desktop", /for '@Desktop'\n[^]*al2023/],
  ["sudo dnf install -y --enablerepo=epel nss", /option --enablerepo=epel is not supported[^]*al2023/],
  ["sudo yum config-manager", /command 'config-manager' is not supported[^]*al2023/],
  ["sudo dnf install -y", /name a package/],
  ["sudo dnf", /name a command/],
  ["dnf install -y nss", /needs root/],
]) {
  test(`${command} fails before apt runs`, async () => {
    const { exitCode, stdout, stderr } = await withFakeApt(command);
    assert.deepEqual([exitCode, stdout], [1, ""]);
    assert.match(stderr, reason);
  });
}

test("a failure of apt is dnf's too", async () => {
  const script =
    "mkdir /tmp/bad; ln -s /bin/false /tmp/bad/apt-get; PATH=/tmp/bad:$PATH sudo dnf install -y nss";
  const { exitCode, stderr } = await attempt(sandbox, script);
  assert.equal(exitCode, 1);
  assert.match(stderr, /apt installs these instead: libnss3\n$/);
});
