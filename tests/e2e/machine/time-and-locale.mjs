// Clocks, time zones, locales and the machine's names.

import { node, python } from "./scripts.mjs";

export const TIME_AND_LOCALE = [
  [
    "a new file and a new process are dated now",
    `touch file; sleep 60 & now=$(date +%s)
    for time in "$(stat -c %Y file)" "$(date -d "$(ps -o lstart= -p $!)" +%s)" $((now - $(ps -o etimes= -p $!))); do
      ((time > now - 60 && time < now + 60)) && echo -n . || echo "$time is not $now"
    done; kill $!`,
    "...",
  ],
  [
    "sleeping, alarms and timers take their time, on every clock",
    python(`
import os, signal, time
clocks = [time.CLOCK_MONOTONIC, time.CLOCK_BOOTTIME, time.CLOCK_REALTIME]
before = [time.clock_gettime(clock) for clock in clocks]
time.sleep(0.1)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
signal.setitimer(signal.ITIMER_REAL, 0.1); signal.sigwait([signal.SIGALRM])
timer = os.timerfd_create(time.CLOCK_MONOTONIC); os.timerfd_settime(timer, initial=0.1); os.read(timer, 8)
print(*[time.clock_gettime(clock) - then >= 0.29 for clock, then in zip(clocks, before)])`),
    "True True True",
  ],
  [
    "time zones are known, and the machine's is UTC",
    `date -d @0 +%Z; TZ=Asia/Tokyo date -d @0 +%H:%M
    ${python(`
import datetime, zoneinfo
print(datetime.datetime(2030, 7, 1, tzinfo=zoneinfo.ZoneInfo("America/New_York")).tzname())`)}
    TZ=Europe/Paris node -p 'new Date(0).getHours()'`,
    "UTC\n09:00\nEDT\n1",
  ],
  [
    "en_US.UTF-8 sorts, groups digits and counts characters",
    `export LC_ALL=en_US.UTF-8; printf 'b\\nA\\né\\nZ\\n' | sort | xargs; printf é | wc -m
    ${python(`import locale; locale.setlocale(locale.LC_ALL, ""); print(f"{1234567:n}")`)}`,
    "A b é Z\n1\n1,234,567",
  ],
  [
    "text converts between encodings, and a name may hold any",
    `printf é | iconv -f UTF-8 -t LATIN1 | od -An -tx1; touch 日本語 $'\\xff'
    ${node(`import fs from "node:fs"; console.log(fs.readdirSync(".", "latin1").sort().map((it) => it.length).join());`)}`,
    " e9\n9,1",
  ],
  [
    "the machine has a name, an id and a release",
    `[ "$(hostname)" = "$(uname -n)" ]; getent hosts localhost >/dev/null
    grep -cxE '[0-9a-f]{32}' /etc/machine-id; wc -c </proc/sys/kernel/random/boot_id
    . /etc/os-release; echo "$ID"; uptime | grep -c 'load average'`,
    "1\n37\ndebian\n1",
  ],
  [
    "there is randomness",
    `head -qc 16 /dev/random /dev/urandom | wc -c; ${python("import os; print(len(os.getrandom(16)))")}`,
    "32\n16",
  ],
];
