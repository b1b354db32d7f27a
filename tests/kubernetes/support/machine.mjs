// An emulated Debian 13 that runs containerd and a kubelet. Its only link is to the test's network namespace.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";

import { Daemon } from "../../cluster/services/daemon.mjs";
import { imageEntries, tar } from "../../e2e/support/archives.mjs";
import { FORKYARD_BIN, REPOSITORY, succeed } from "../../e2e/support/programs.mjs";
import { HOST, TOOLS } from "./control-plane.mjs";

const STOCK = join(REPOSITORY, "target/slow");
const BUILT = join(REPOSITORY, "target/kubernetes");
export const CONSOLE = join(BUILT, "console.log");

// The files in ../machine have these too.
const ADDRESS = "192.0.2.2";
const PODS = "198.51.100.0/24";

const KERNEL_OPTIONS = [
  ...["root=/dev/vda", "rw", "console=ttyS0", "quiet", "panic=-1", "net.ifnames=0", "mitigations=off"],
  ...["tsc=reliable", "systemd.getty_auto=no", "systemd.condition_needs_update=no"],
  ...["systemd.mask=timers.target", "systemd.unit=multi-user.target"],
  "systemd.mount-extra=/dev/vdb:/srv:ext4:noinit_itable,x-systemd.device-timeout=0",
  ...["systemd.wants=kernel-command-line.service", "systemd.run=/srv/boot"],
  ...["systemd.run_success_action=poweroff-force", "systemd.run_failure_action=poweroff-force"],
];

/** An OCI archive of BusyBox, which is small enough to unpack under emulation. */
export function busyboxImage(config) {
  const layer = tar([
    ...["bin", "tmp"].map((name) => ({ name, type: "directory", mode: 0o755 })),
    { name: "bin/busybox", mode: 0o755, content: fs.readFileSync(join(BUILT, "runtime/busybox")) },
    ...["sh", "sleep"].map((name) => ({ name: `bin/${name}`, type: "symlink", target: "busybox" })),
  ]);
  return tar(imageEntries([layer], { Env: ["PATH=/bin"], WorkingDir: "/tmp", ...config }));
}

export class EmulatedMachine {
  #kubernetes;
  #daemon;

  constructor(kubernetes) {
    this.#kubernetes = kubernetes;
  }

  /** Returns once QEMU runs. The kubelet registers later. */
  async start() {
    assert.ok(fs.existsSync(join(STOCK, "root.img")), "the machine is missing; run make test-kubelet");
    const { directory } = this.#kubernetes;
    const [root, disk] = [join(directory, "root.img"), await this.#makeDisk()];
    await succeed(["cp", "--sparse=always", join(STOCK, "root.img"), root]);
    for (const change of [
      "tuntap add dev machine mode tap",
      `address add ${HOST}/30 dev machine`,
      "link set machine up",
      `route add ${PODS} via ${ADDRESS}`,
    ]) {
      await succeed(["ip", ...change.split(" ")]);
    }
    fs.rmSync(CONSOLE, { force: true });
    const qemu = [
      ...["qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-smp", "1", "-m", "4G", "-nodefaults"],
      ...["-device", "virtio-rng", "-display", "none", "-no-reboot", "-serial", `file:${CONSOLE}`],
      ...["-nic", "tap,ifname=machine,script=no,downscript=no,model=virtio-net-pci"],
      ...["-kernel", join(STOCK, "vmlinuz"), "-initrd", join(STOCK, "initrd.img")],
      ...["-append", KERNEL_OPTIONS.join(" ")],
      ...[root, disk].flatMap((file) => ["-drive", `file=${file},format=raw,if=virtio,cache=unsafe`]),
    ];
    this.#daemon = new Daemon(qemu, join(directory, "qemu.log"), () => fs.promises.access(CONSOLE));
    await this.#daemon.start();
  }

  async stop() {
    await this.#daemon?.stop("SIGKILL");
  }

  async #makeDisk() {
    const { directory, config, certificate } = this.#kubernetes;
    const [files, disk] = [join(directory, "srv"), join(directory, "srv.img")];
    fs.cpSync(join(import.meta.dirname, "../machine"), files, { recursive: true });
    fs.cpSync(join(BUILT, "runtime"), join(files, "bin"), { recursive: true });
    fs.cpSync(join(TOOLS, "kubelet"), join(files, "bin/kubelet"));
    fs.cpSync(config, join(files, "kubeconfig"));
    fs.cpSync(certificate, join(files, "authority.pem"));
    fs.writeFileSync(join(files, "pause.tar"), busyboxImage({ Entrypoint: ["/bin/sleep", "inf"] }));
    await succeed(["deploy/image/build", join(BUILT, "base.tar"), FORKYARD_BIN, join(files, "forkyard.tar")]);
    await succeed(["mkfs.ext4", "-q", "-N", "100000", "-E", "lazy_journal_init", "-d", files, disk, "64G"]);
    fs.rmSync(files, { recursive: true });
    return disk;
  }
}
