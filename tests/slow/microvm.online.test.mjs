// Podman, Docker and FUSE in a virtual machine. Debian's packages are installed under the container
// engine, which takes seconds where emulation would take minutes, and its snapshot is then opened.

import assert from "node:assert/strict";
import test from "node:test";

import { ENGINE_FLAGS } from "../e2e/engines/engine.mjs";
import { apiOf } from "../e2e/support/api.mjs";
import { succeed } from "../e2e/support/programs.mjs";
import { hostAuthorityFlags, startServer } from "../e2e/support/server.mjs";

const server = await startServer({
  flags: [...ENGINE_FLAGS, ...hostAuthorityFlags()],
});

const api = apiOf(server);
const forkyard = (...args) => succeed([server.binary, ...args], { env: server.clientEnv });
const shell = (name, script) => forkyard("exec", name, "--", "bash", "-ec", script);

await forkyard("create", "installer", "--timeout", "1h");
await shell(
  "installer",
  `sudo apt-get update
  sudo apt-get install -y --no-install-recommends bindfs busybox-static docker-cli docker.io nftables podman
  tar --create --file /tmp/busybox.tar --directory /usr bin/busybox`,
);
const { snapshot } = await api.snapshot((await api.get("installer")).session.id);
await forkyard("create", "vm", "--snapshot", snapshot.id, "--engine", "microvm", "--timeout", "1h");

/** Prints the kind of its root, and then the status with which Debian's archive answers it. */
const REPORT = `/bin/busybox sh -c 'busybox stat -fc %t /
  busybox wget -qS --spider http://deb.debian.org/debian/ 2>&1 | busybox grep -om1 200'`;
const OVERLAY = "794c7630";
const REPORTED = `${OVERLAY}\n200\n`;

test("an ordinary user mounts a FUSE filesystem", async () => {
  const output = await shell(
    "vm",
    `mkdir real mirror && echo through >real/file && bindfs --no-allow-other real mirror
    stat --file-system --format %T mirror && cat mirror/file && fusermount3 -u mirror`,
  );
  assert.match(output, /^fuse\w*\nthrough\n$/);
});

test("Podman runs a container on an overlay, which reaches the network through the gateway", async () => {
  await shell("vm", "sudo podman import /tmp/busybox.tar busybox");
  assert.equal(await shell("vm", `sudo podman run --rm busybox ${REPORT}`), REPORTED);
});

test("Podman keeps its images across a stop, and runs them again", async () => {
  await forkyard("stop", "vm");
  assert.equal(
    await shell("vm", "sudo podman run --rm --network none busybox /bin/busybox echo back"),
    "back\n",
  );
});

test("Docker runs a container on an overlay, which reaches the network through the gateway", async () => {
  // Left to start containerd itself, dockerd would wait for less time than emulation can take.
  await shell(
    "vm",
    `start() {
      sudo $1 &>/tmp/log &
      until sudo $2 &>/dev/null; do [ -d /proc/$! ] || { cat /tmp/log; exit 1; }; sleep 1; done
    }
    start containerd "test -S /run/containerd/containerd.sock"
    start dockerd "docker version"
    sudo docker import /tmp/busybox.tar busybox`,
  );
  assert.equal(await shell("vm", `sudo docker run --rm busybox ${REPORT}`), REPORTED);
});
