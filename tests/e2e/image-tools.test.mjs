// The default image has the tools of Vercel's `universal`, and the settings of an ordinary server.

import assert from "node:assert/strict";
import test from "node:test";

import { createSandbox, shell } from "./support/sandboxes.mjs";
import { startServer } from "./support/server.mjs";

const server = await startServer();
const legacy = await createSandbox(test, server, { runtime: "node24" });
const current = await createSandbox(test, server, { image: "vercel/sandbox/universal" });

test("the programs are there", async () => {
  const programs =
    `bc bunx bzip2 column dig editor envsubst file fzf gawk gpg hexdump ip killall lsb_release lsof
    nano nc netstat nslookup patch ping pnpx rg rsync scp service sqlite3 ss ssh tmux traceroute tree uuidgen
    uvx vi wget xxd zip`.split(/\s+/);
  const script = `for name in ${programs.join(" ")}; do type -P $name >/dev/null || echo $name; done`;
  assert.equal(await shell(current, script), "");
});

for (const [script, expected] of [
  ["pnpm --version", /^11\./],
  ["bun --print '6 * 7'", /^42$/],
  ["uv venv --quiet --offline /tmp/venv && /tmp/venv/bin/python -V", /^Python 3\.13\./],
  ["gh --version", /^gh version /],
  ["git config filter.lfs.process && git lfs version", /^git-lfs filter-process\ngit-lfs\//],
  ["echo one >/tmp/text; vim -c s/one/two/ -c wq /tmp/text </dev/null &>/dev/null; cat /tmp/text", /^two$/],
  [
    `LC_ALL=en_US.UTF-8 python3 -c 'import locale; locale.setlocale(locale.LC_ALL, ""); print(f"{1234:n}")'`,
    /^1,234$/,
  ],
  ["for zone in Asia/Tokyo US/Pacific; do TZ=$zone date -d @0 +%H%Z; done", /^09JST\n16PST$/],
  ["readlink -e /etc/localtime; cat /etc/timezone", /^\/usr\/share\/zoneinfo\/Etc\/UTC\nEtc\/UTC$/],
  ["getent services https; getent protocols tcp", /443\/tcp.*\ntcp +6/],
  [`python3 -c 'import mimetypes; print(mimetypes.guess_type("a.woff2")[0])'`, /^font\/woff2$/],
]) {
  test(script, async () => assert.match(await shell(current, script), expected));
}

test("each disk has a machine id of its own, which a resume keeps", async (context) => {
  const sandbox = await createSandbox(context, server, { persistent: true });
  const id = await shell(sandbox, "cat /etc/machine-id");
  assert.match(id, /^[0-9a-f]{32}$/);
  assert.notEqual(await shell(current, "cat /etc/machine-id"), id);
  await sandbox.stop();
  assert.equal(await shell(sandbox, "cat /etc/machine-id"), id);
});

for (const [layout, sandbox] of Object.entries({ legacy, current })) {
  for (const [name, install] of [
    ["by-pnpm", "pnpm add --global --offline"],
    ["by-root", "sudo pnpm add --global --offline"],
    ["by-bun", "bun add --global"],
  ]) {
    test(`in the ${layout} layout, ${install} puts a program on PATH`, async () => {
      await sandbox.writeFiles([
        {
          path: `/tmp/${name}/package.json`,
          content: JSON.stringify({ name, version: "1.0.0", bin: "a.js" }),
        },
        { path: `/tmp/${name}/a.js`, content: '#!/usr/bin/env node\nconsole.log("installed")', mode: 0o755 },
      ]);
      await shell(sandbox, `cd /tmp; tar czf ${name}.tgz ${name}; ${install} /tmp/${name}.tgz`);
      assert.equal(await shell(sandbox, name), "installed");
    });
  }
}

test("in the legacy layout, pnpm goes on when a dependency has a build script", async () => {
  const manifest = { name: "built", version: "1.0.0", scripts: { postinstall: "true" } };
  await legacy.writeFiles([{ path: "/tmp/built/package.json", content: JSON.stringify(manifest) }]);
  const script =
    "tar czf /tmp/built.tgz -C /tmp built; pnpm add --offline /tmp/built.tgz >&2 && ls node_modules";
  assert.equal(await shell(legacy, script), "built");
});
