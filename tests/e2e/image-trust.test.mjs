// The default image's programs trust the gateway's CA, on a host with a rule, and `--extra-ca`, on one without.

import assert from "node:assert/strict";
import test from "node:test";

import { API, WWW, inject, startEgress } from "./network/egress.mjs";
import { attempt, createSandbox, shell } from "./support/sandboxes.mjs";

const { sites, server } = await startEgress();
const networkPolicy = { allow: { [API]: [inject({ "x-rule": "applied" })], [WWW]: [] } };
const sandbox = await createSandbox(test, server, { networkPolicy, persistent: true });

/** Some of the programs dislike the answer, so what counts is that their request arrives. */
async function assertTrusted(script) {
  for (const [HOST, rule] of [
    [API, "applied"],
    [WWW, undefined],
  ]) {
    const { stderr } = await attempt(sandbox, script, { env: { HOST } });
    const [request] = sites.requests();
    assert.deepEqual([request?.name, request?.headers["x-rule"]], [HOST, rule], stderr);
  }
}

const HASHED_DIRECTORY = `python3 -c 'import ssl, sys, urllib.request
urllib.request.urlopen(sys.argv[1], context=ssl.create_default_context(capath="/etc/ssl/certs"))' https://$HOST`;

for (const [name, script] of Object.entries({
  Bun: `bun --eval 'await fetch("https://" + process.env.HOST)'`,
  pnpm: "pnpm add --dir $(mktemp -d) --registry https://$HOST --fetch-retries 0 anything",
  uv: "uv pip install --no-cache --target /tmp/uv --index-url https://$HOST anything",
  wget: "wget -O- https://$HOST",
  gh: "GH_ENTERPRISE_TOKEN=none GH_NO_UPDATE_NOTIFIER=1 gh api --hostname $HOST user",
  "git-lfs": "cd $(mktemp -d); git init -q; git remote add origin https://$HOST/a.git; git lfs locks",
  apt: "sudo env -i /usr/lib/apt/apt-helper download-file https://$HOST/a /tmp/apt-$HOST",
  "OpenSSL with only its hashed directory": HASHED_DIRECTORY,
})) {
  test(`${name} trusts both`, () => assertTrusted(script));
}

test("a resume adds no link, and update-ca-certificates makes the same ones", async () => {
  const links = () => shell(sandbox, "find /etc/ssl/certs -type l -printf '%f %l\\n' | sort");
  const before = await links();
  await sandbox.stop();
  assert.equal(await links(), before);
  await shell(sandbox, "sudo update-ca-certificates --fresh");
  assert.equal(await links(), before);
  await assertTrusted(HASHED_DIRECTORY);
});
