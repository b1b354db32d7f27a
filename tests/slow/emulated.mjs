// Importing this fails anywhere but in the machine of tests/slow/run, whose processor is software.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";

const REFUSAL = "this runs only in the emulated machine; start it with tests/slow/run";

assert.ok(fs.readFileSync("/proc/cmdline", "utf8").includes("bash /mnt/inside"), REFUSAL);
// On a real processor, QEMU would be reported as "kvm".
assert.equal(execFileSync("systemd-detect-virt", ["--vm"], { encoding: "utf8" }).trim(), "qemu", REFUSAL);
