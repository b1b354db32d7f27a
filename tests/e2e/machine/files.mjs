// Files and their times, locks, archives and watchers.

import { node, python } from "./scripts.mjs";

export const FILES = [
  [
    "times are kept to the nanosecond, and move with a change",
    `touch -d '2001-02-03 04:05:06.123456789' file; cp -p file copy; stat -c %y copy
    touch -d 2001-01-01 .; touch other; [ . -nt file ]; echo more >>copy; [ copy -nt file ]
    touch -d 2100-01-01 file; stat -c %Y file; ln -s file link; touch -h -d @5 link; stat -c %Y link`,
    "2001-02-03 04:05:06.123456789 +0000\n4102444800\n5",
  ],
  [
    "links share a file, and an open file outlives its name",
    `echo one >file; ln file twin; echo two >>twin; stat -c %h file; [ file -ef twin ]
    exec 3<file; rm file twin; cat <&3; touch a A "$(printf %0255d 0)"; ls | wc -l`,
    "2\none\ntwo\n3",
  ],
  [
    "what the system came with can be renamed, changed and told apart",
    `sudo python3 -c 'import os; d = "/usr/share/base-files"; os.rename(d, d + "2"); os.rename(d + "2", d)'
    before=$(stat -c %d:%i /etc/issue); sudo touch /etc/issue; [ "$(stat -c %d:%i /etc/issue)" = "$before" ]
    ${node(`
import fs from "node:fs";
const from = "/usr/share/common-licenses";
fs.cpSync(from, "copy", { recursive: true, dereference: true });
const files = fs.readdirSync(from).map((name) => fs.lstatSync(from + "/" + name, { bigint: true }));
console.log(fs.readdirSync("copy").length === files.length, new Set(files.map((it) => it.dev + ":" + it.ino)).size === files.length);`)}`,
    "true true",
  ],
  [
    "the system's inode numbers fit in JavaScript's numbers",
    `node -p 'Number.isSafeInteger(fs.statSync("/usr/bin/bash").ino)'`,
    "true",
  ],
  [
    "locks keep other processes out",
    `exec 3>lock; flock 3; flock -n lock true || echo held
    ${python(`
import fcntl, os
file = open("range", "w"); fcntl.lockf(file, fcntl.LOCK_EX)
if os.fork() == 0:
    try: fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError: print("held")
else: os.wait()`)}`,
    "held\nheld",
  ],
  [
    "SQLite's writers share a database, and a mapping is the file",
    `sqlite3 db 'pragma journal_mode = wal; create table t (n)'
    for n in 1 2 3; do sqlite3 -cmd '.timeout 60000' db "insert into t values ($n)" & done; wait; sqlite3 db 'select sum(n) from t'
    ${python(`
import mmap
file = open("file", "w+b"); file.truncate(6); mmap.mmap(file.fileno(), 6)[:] = b"mapped"; print(open("file").read())`)}`,
    "wal\n6\nmapped",
  ],
  [
    "named pipes, temporary files and programs in /tmp work",
    `mkfifo pipe; echo piped >pipe & cat pipe; program=$(mktemp); cp /usr/bin/echo "$program"; chmod +x "$program"
    "$program" ran; rm "$program"; stat -c %a /tmp /var/tmp /dev/shm /run/lock | xargs
    ${python(`import tempfile; file = tempfile.TemporaryFile(); file.write(b"x"); print(file.tell())`)}`,
    "piped\nran\n1777 1777 1777 1777\n1",
  ],
  [
    "files have extended attributes",
    python(`
import os
open("file", "w"); os.setxattr("file", "user.a", b"b"); print(os.getxattr("file", "user.a").decode())`),
    "b",
  ],
  [
    "tar, zip and rsync keep modes, times, links and holes",
    `mkdir in; (cd in; echo text >file; chmod 751 file; ln file twin; ln -s file link; mkfifo pipe; truncate -s 9M holes; touch -d @1000000000 file)
    survey() { (cd "$1"; stat -c '%n %F %a %h %s' *; stat -c %Y file; du -k holes); }
    for compression in gzip xz zstd bzip2; do
      mkdir $compression; tar -c --sparse --$compression -C in . | tar -x --$compression -C $compression
      diff <(survey in) <(survey $compression)
    done
    rsync -aHS in/ copy; diff <(survey in) <(survey copy)
    (cd in; zip -qy ../all.zip file link); unzip -q all.zip; stat -c '%a %Y' file; readlink link`,
    "751 1000000000\nfile",
  ],
  [
    "root unpacks an archive with its owners",
    "touch file; tar -cf all.tar --owner 1234 --group 4321 file; sudo tar -xf all.tar; stat -c %u:%g file",
    "1234:4321",
  ],
  [
    "git sees a change, and no other",
    `git init -q; echo one >file; git add .; git -c user.name=test -c user.email=test@host.example commit -qm one
    git status --short; echo two >file; git status --short; git clone -q . clone; cat clone/file`,
    " M file\none",
  ],
  [
    "a watcher hears of each kind of change, also in a new directory",
    node(`
import fs from "node:fs";
const heard = new Set();
const watcher = fs.watch(".", { recursive: true }, (_, name) => heard.add(name));
async function expect(name, change) {
  await new Promise((resolve) => setTimeout(resolve, 100));
  heard.clear(); change();
  for (let tries = 0; !heard.has(name) && tries < 1200; tries++) await new Promise((resolve) => setTimeout(resolve, 50));
  console.log(heard.has(name) ? "heard" : "deaf to " + name);
}
await expect("file", () => fs.writeFileSync("file", "a"));
await expect("file", () => fs.appendFileSync("file", "b"));
await expect("moved", () => fs.renameSync("file", "moved"));
await expect("inner", () => fs.mkdirSync("inner"));
await expect("inner/file", () => fs.writeFileSync("inner/file", "a"));
watcher.close();`),
    "heard\nheard\nheard\nheard\nheard",
  ],
  [
    "tail follows a log that is rotated",
    `echo one >log; tail -F log >seen 2>/dev/null & eventually grep -q one seen
    mv log log.1; echo two >log; eventually grep -q two seen; kill $!; cat seen`,
    "one\ntwo",
  ],
];
