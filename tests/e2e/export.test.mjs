// An exported snapshot runs under podman, and gives the same files on another server.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { idleFootprint } from "./support/host.mjs";
import { AUTHORITY_FILES, HASH_LINK, sandboxAfter, snapshotAfter, walk } from "./support/inspect.mjs";
import { succeed } from "./support/programs.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { shell } from "./support/sandboxes.mjs";
import { emptyServer, startServer } from "./support/server.mjs";
import "./support/unprepared.mjs";

const server = await startServer();

const SECRET = "only-the-sandbox-knows";
const ROOTS = ["/etc", "/home", "/vercel", "/usr/bin", "/usr/share", "/w"];
const EDITS = `
  mkdir /w; cd /w; echo made >file; ln file twin; chown 7:8 file; chmod 2750 file; mkfifo pipe
  cp /usr/bin/id setuid; chmod 4755 setuid; cp /usr/bin/grep capable; ln -s ./a//b link; touch ${"n".repeat(200)}
  rm /etc/issue; mv /usr/share/git-core /w; rm -r /etc/skel; mkdir /etc/skel
  python3 -c 'import os, struct
os.setxattr("capable", "security.capability", struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0))
os.setxattr("file", "user.note", b"kept")'`;
const PROBE = `
  id -un; pwd; /w/setuid -u; /w/capable CapEff /proc/self/status; stat -c '%h %u:%g %a' /w/twin
  sudo python3 -c 'import os; print(os.getxattr("/w/twin", "user.note"))' 2>/dev/null
  ls -A /etc/skel /w/git-core/templates/description; test -e /etc/issue || echo gone; echo "[$TOKEN]"`;
const PROBED = [
  ...["vercel-sandbox", "/vercel/sandbox", "0", "CapEff:\t0000000000000400", "2 7:8 2750", "b'kept'"],
  ...["/w/git-core/templates/description", "", "/etc/skel:", "gone", "[]"],
].join("\n");

/** Only crun runs without cgroups, and it refuses a hybrid layout. There runc makes one beneath ours. */
const CONFINEMENT = fs.existsSync("/sys/fs/cgroup/cgroup.controllers")
  ? ["--runtime=crun", "--cgroups=disabled"]
  : ["--runtime=runc", "--cgroups=no-conmon", "--cgroup-parent=."];

/** Runs an archive with no network. What podman keeps goes into `home` or private mounts. */
function podmanRun(home, archive, script) {
  const hide = 'for path in /run /dev/shm /var/lib; do mount -t tmpfs tmpfs "$path"; done; exec "$@"';
  return succeed(
    [
      ...["unshare", "--mount", "--net", "sh", "-ec", hide, "sh", "podman", "--root", join(home, "storage")],
      ...["--storage-driver=overlay", "--cgroup-manager=cgroupfs", "--events-backend=none"],
      ...["run", "--rm", ...CONFINEMENT, "--network=none", "--ulimit=nofile=1024", "--ulimit=nproc=1024"],
      ...[`oci-archive:${archive}`, "bash", "-c", script],
    ],
    { env: { TMPDIR: home } },
  );
}

/** As much of a sandbox as `shell` needs, on a server other than the one that the SDK is pointed at. */
async function sandboxOn(other, image) {
  const json = { image, projectId: other.projectId };
  const { session } = await other.call("POST", "/v2/sandboxes", { json });
  const runCommand = async ({ cmd, ...params }) => {
    const json = { command: cmd, wait: true, logs: true, ...params };
    const { text } = await other.request("POST", `/v2/sandboxes/sessions/${session.id}/cmd`, { json });
    const records = text
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line));
    const output = (name) => () =>
      records.flatMap(({ stream, data }) => (stream === name ? data : [])).join("");
    return { exitCode: records.at(-1).command.exitCode, stdout: output("stdout"), stderr: output("stderr") };
  };
  return { runCommand };
}

test("an export holds the snapshot's files and none of its environment", async (context) => {
  const home = fs.mkdtempSync(join(server.home, "export-"));
  context.after(() => fs.rmSync(home, { recursive: true }));
  const archive = join(home, "image.tar");
  const sandbox = await sandboxAfter(context, server, EDITS, { runtime: "node24", env: { TOKEN: SECRET } });
  const files = await walk(sandbox, ...ROOTS);
  const { snapshotId } = await sandbox.snapshot();
  const exported = await server.cli("export", snapshotId, archive, "--json");
  assert.deepEqual(JSON.parse(exported.stdout), { file: archive, size: fs.statSync(archive).size });
  await idleFootprint(server);
  assert.equal(await succeed(["sh", "-c", 'grep -c "$0" "$1" || true', SECRET, archive]), "0\n");

  await context.test("podman runs it", async () => {
    assert.equal(await podmanRun(home, archive, PROBE), `${PROBED}\n`);
  });

  await context.test("another server imports it", async (context) => {
    const other = emptyServer(context);
    await other.start();
    const imported = await other.cli("image", "import", "moved", archive);
    assert.equal(imported.status, 0, imported.stderr);
    const copy = await sandboxOn(other, "moved");
    const copied = await walk(copy, ...ROOTS);
    for (const tree of [copied, files]) {
      for (const path of tree.keys())
        if (AUTHORITY_FILES.includes(path) || HASH_LINK.test(path)) tree.delete(path);
    }
    assert.deepEqual(copied, files);
    assert.equal(await shell(copy, PROBE), PROBED);
  });
});

test("what no image can hold is refused by name, before any of the archive", async (context) => {
  const id = await snapshotAfter(context, server, "touch /etc/.wh.passwd");
  const route = (id) => `/forkyard/v1/snapshots/${id}/export`;
  assertRefusal(await server.request("GET", route(id)), 400, "bad_request", "/etc/.wh.passwd");
  assertRefusal(await server.request("GET", route("snap_absent")), 404, "not_found");
});
