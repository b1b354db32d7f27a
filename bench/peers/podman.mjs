/** podman, with its storage in the work directory and no network. */

import fs from "node:fs";
import { join } from "node:path";

import { shared } from "../bench.mjs";
import { IMAGE } from "../paths.mjs";
import { quote } from "./shell.mjs";

/** Only crun runs without cgroups, and it refuses a hybrid layout. There runc makes one beneath ours. */
const CGROUPS = fs.existsSync("/sys/fs/cgroup/cgroup.controllers")
  ? ["--runtime=crun", "--cgroups=disabled"]
  : ["--runtime=runc", "--cgroups=no-conmon", "--cgroup-parent=."];
/** Its default limits are more than some hosts allow. */
const RUN = ["run", ...CGROUPS, "--network=none", "--ulimit=nofile=1024", "--ulimit=nproc=4096"];

export const podman = shared(async (bench) => {
  const { shell } = bench;
  const home = join(bench.work, "podman");
  fs.mkdirSync(home, { recursive: true, mode: 0o700 });
  const flags = [
    "--root",
    home,
    "--storage-driver=overlay",
    "--cgroup-manager=cgroupfs",
    "--events-backend=none",
  ];
  const script = (/** @type {string[]} */ ...words) =>
    `TMPDIR=${quote([bench.scratch])} ${quote(["podman", ...flags, ...words])}`;
  const removeAll = script("rm", "--all", "--force", "--time=0");
  await shell.atExit(removeAll);

  const image = "localhost/default";
  const pull = script("pull", "--quiet", `oci-archive:${IMAGE}`);
  await shell.run(`${script("image", "exists", image)} || ${script("tag")} "$(${pull})" ${image}`);
  await bench.flush();
  return {
    image,
    script,
    /** @param {string[]} words Options, the image and the command. */
    run: (...words) => shell.run(script(...RUN, ...words)),
    removeAll: () => shell.run(removeAll),
  };
});
