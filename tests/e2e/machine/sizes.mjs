// How many processors, and how much memory and disk, programs find.

import { node, python } from "./scripts.mjs";

export const SIZES = [
  [
    "every way of counting processors gives the same number",
    `{
      echo "$VCPUS"; nproc; getconf _NPROCESSORS_ONLN
      grep -c ^processor /proc/cpuinfo; grep -c '^cpu[0-9]' /proc/stat
      python3 -c 'import os; print(os.cpu_count(), len(os.sched_getaffinity(0)), sep="\\n")'
      node -p 'os.cpus().length + "\\n" + os.availableParallelism()'
    } | sort -u | wc -l`,
    "1",
  ],
  [
    "every way of asking for the memory gives about what can be used",
    `for mib in $(awk '/^MemTotal/ { print int($2 / 1024) }' /proc/meminfo) \\
      $(free -m | awk '/^Mem/ { print $2 }') $(($(getconf _PHYS_PAGES) / 256)) $(node -p 'os.totalmem() / 2 ** 20 | 0')
    do
      ((mib > MEMORY_MIB * 9 / 10 && mib < MEMORY_MIB * 13 / 10)) && echo -n . || echo "$mib"
    done`,
    "....",
  ],
  [
    "memory that is taken is no longer available",
    python(`
import time
def available():
    return next(int(line.split()[1]) >> 10 for line in open("/proc/meminfo") if line.startswith("MemAvailable"))
before, taken = available(), b"x" * (200 << 20)
deadline = time.time() + 60
while before - available() < 150 and time.time() < deadline: time.sleep(0.05)
print(150 <= before - available() < 400 or before - available())`),
    "True",
  ],
  [
    "work shows in the machine's processor time",
    python(`
import os, time
def busy():
    user, nice, system = map(int, open("/proc/stat").readline().split()[1:4])
    return user + nice + system
before = busy()
while os.times().user < 2 and busy() < before + 20: sum(range(100000))
print("busy" if busy() >= before + 20 else "idle")`),
    "busy",
  ],
  [
    "df counts what is written, and agrees with statfs",
    `used() { df --output=used --block-size=1M . | tail -n 1; }
    before=$(used); head -c 100M /dev/urandom >file; sync file
    grown() { (($(used) - before >= 75 && $(used) - before < 150)); }; eventually grown
    ${node(`
import fs from "node:fs";
import { execSync } from "node:child_process";
const { blocks, bsize } = fs.statfsSync(".");
console.log(Math.abs(blocks * bsize / execSync("df --output=size --block-size=1 . | tail -n 1") - 1) < 0.05);`)}`,
    "true",
  ],
  [
    "du and find see the whole of one filesystem",
    `head -c 20M /dev/urandom >file; sync file; du -sx --block-size=2M . | awk '{ print ($1 == 10 || $1 == 11) }'
    du -smx /usr/bin | awk '{ print ($1 > 10) }'; find / -xdev -maxdepth 3 -path /usr/bin/bash 2>/dev/null || true`,
    "1\n1\n/usr/bin/bash",
  ],
  ["a hole takes no room", "truncate -s 1G sparse; du -k sparse", "0\tsparse"],
  [
    "fallocate reserves room",
    "fallocate -l 200M file; stat -c %s file; du -m file | awk '{ print ($1 >= 200) }'",
    "209715200\n1",
  ],
  [
    "a program can raise its limit on open files, and use it",
    python(`
import os, resource
_, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
print(len([os.open("/dev/null", os.O_RDONLY) for _ in range(3000)]))`),
    "3000",
  ],
];
