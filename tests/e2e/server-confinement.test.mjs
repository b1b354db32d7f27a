// The server has a seccomp filter, and a root with only the files that it needs.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { join } from "node:path";
import test from "node:test";

import { statusOf } from "./support/host.mjs";
import { untilEqual } from "./support/poll.mjs";
import { E2E_ROOT, execute, succeed } from "./support/programs.mjs";
import { emptyServer } from "./support/server.mjs";

const HOME = "/run/forkyard/server";

function readIfPresent(path) {
  return fs.existsSync(path) ? fs.readFileSync(path, "utf8") : undefined;
}

/** Replaces a file as a kubelet or a network manager does. */
function replace(path, content, mode) {
  fs.writeFileSync(`${path}.new`, content, { mode });
  fs.renameSync(`${path}.new`, path);
}

/** Gives the server a mount namespace with a copy-on-write /etc, and returns the path of that. */
async function withOwnEtc(context, server) {
  const script = `mount -t tmpfs layers "$0" && cd "$0" && mkdir upper work &&
    mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=work etc /etc && echo mounted && exec cat`;
  const layers = fs.mkdtempSync(join(server.home, "etc-"));
  const holder = spawn("unshare", ["--mount", "sh", "-c", script, layers], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  context.after(() => holder.kill());
  assert.equal(
    String((await Promise.race([once(holder.stdout, "data"), once(holder, "exit")]))[0]),
    "mounted\n",
  );
  server.prefix = ["nsenter", `--mount=/proc/${holder.pid}/ns/mnt`];
  return `/proc/${holder.pid}/root/etc`;
}

test("a running server", async (context) => {
  const given = fs.mkdtempSync(join(E2E_ROOT, "given-"));
  context.after(() => fs.rmSync(given, { recursive: true }));
  const [webIdentity, podIdentity, authority] = ["web", "pod", "ca.pem"].map((name) => join(given, name));
  for (const file of [webIdentity, join(given, "private.key")])
    fs.writeFileSync(file, "first", { mode: 0o600 });
  fs.writeFileSync(authority, "", { mode: 0o644 });
  const server = emptyServer(context, {
    env: {
      AWS_WEB_IDENTITY_TOKEN_FILE: webIdentity,
      AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE: podIdentity,
      SSL_CERT_DIR: given,
    },
  });
  const etc = await withOwnEtc(context, server);
  await server.start();
  const root = `/proc/${server.pid}/root`;

  await context.test("has a filter on every thread", () => {
    for (const thread of fs.readdirSync(`/proc/${server.pid}/task`)) {
      assert.equal(Number(statusOf(thread).Seccomp_filters), Number(statusOf("self").Seccomp_filters) + 1);
    }
  });

  await context.test("sees only its directory, the resolver's files, the CAs and its tokens", async () => {
    const prune = (path) => ["-path", root + path, "-prune", "-o"];
    const search = [
      "find",
      `${root}/`,
      ...[HOME, "/proc/self"].flatMap(prune),
      "!",
      "-type",
      "d",
      "-printf",
      "/%P\n",
    ];
    const expected = /^\/(etc\/(ssl|pki)\/.*|etc\/(hosts|(gai|host|nsswitch|resolv)\.conf))$/;
    const others = (await succeed(search)).split("\n").filter((path) => path && !expected.test(path));
    assert.deepEqual(others.sort(), ["/dev/null", "/dev/urandom", authority, webIdentity].sort());
    assert.ok(fs.existsSync(`${root}${HOME}/records.db`));
  });

  await context.test("can write nowhere else, and holds no directory or mount outside its root", async () => {
    const mounts = fs.readFileSync(`/proc/${server.pid}/mounts`, "utf8").trim().split("\n");
    assert.deepEqual(mounts.map((line) => line.split(" ")[1]).sort(), [
      "/",
      "/dev/null",
      "/dev/urandom",
      "/proc/self",
      HOME,
    ]);
    const changeable = ["find", `${root}/`, "-xdev", "(", "!", "-user", "root", "-o", "-perm", "/022", ")"];
    const found = (await succeed([...changeable, "-printf", "/%P\n"])).trim().split("\n");
    assert.deepEqual(found.sort(), ["/dev/null", "/dev/urandom", "/proc/self", HOME]);
    const { stdout } = await execute([
      "find",
      `/proc/${server.pid}/fd/`,
      "-mindepth",
      "1",
      "-xtype",
      "d",
      "-printf",
      "%l\n",
    ]);
    assert.deepEqual(
      stdout.split("\n").filter((path) => path && !path.startsWith(HOME)),
      [],
    );
  });

  await context.test("follows files that are replaced, rewritten, made and removed", async () => {
    const files = [`/etc/hosts`, `/etc/resolv.conf`, webIdentity, podIdentity];
    const seen = () => files.map((file) => readIfPresent(root + file));
    replace(`${etc}/hosts`, "192.0.2.1 database\n", 0o644);
    fs.writeFileSync(`${etc}/resolv.conf`, "nameserver 192.0.2.53\n");
    replace(webIdentity, "second", 0o600);
    replace(podIdentity, "third", 0o600);
    await untilEqual(seen, ["192.0.2.1 database\n", "nameserver 192.0.2.53\n", "second", "third"]);
    const asServer = { uid: parseInt(statusOf(server.pid).Uid), gid: parseInt(statusOf(server.pid).Gid) };
    const enter = ["nsenter", `--wd=${root}`, `--setuid=${asServer.uid}`, `--setgid=${asServer.gid}`];
    assert.equal(await succeed([...enter, "cat", `.${webIdentity}`]), "second");

    fs.rmSync(podIdentity);
    await untilEqual(() => readIfPresent(root + podIdentity), undefined);
  });
});

test("a node reaches its database by a Unix socket, and by a name in /etc/hosts", async (context) => {
  const server = emptyServer(context, { env: { AWS_ACCESS_KEY_ID: "id", AWS_SECRET_ACCESS_KEY: "secret" } });
  const etc = await withOwnEtc(context, server);
  const [key, sockets] = [join(server.home, "key"), join(server.home, "sockets")];
  fs.writeFileSync(key, "k".repeat(64));
  fs.mkdirSync(sockets, { mode: 0o755 });

  // Each stands in for a PostgreSQL that hangs up, so the node tries both.
  const reached = new Set();
  const listen = async (name, address) => {
    const listener = net.createServer((socket) => reached.add(name) && socket.destroy()).listen(address);
    context.after(() => listener.close());
    await once(listener, "listening");
    return listener.address().port;
  };
  const port = await listen("name", { host: "127.0.0.1", port: 0 });
  await listen("socket", { path: join(sockets, `.s.PGSQL.${port}`), writableAll: true });

  server.flags = [
    ...["--database-url", `host=${sockets},database.test port=${port} user=forkyard sslmode=disable`],
    ...["--bucket", "s3://bucket", "--s3-endpoint", "http://127.0.0.1:9"],
    ...["--cluster-key", key, "--cluster-listen", "127.0.0.1:0"],
  ];
  const down = server.down.bind(server);
  server.down = () => down("--abandon");
  replace(`${etc}/hosts`, "127.0.0.1 database.test\n", 0o644);
  // It never listens.
  server.start().catch(() => {});
  await untilEqual(() => [...reached], ["socket", "name"]);
});
