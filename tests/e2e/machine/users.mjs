// Users, groups, and the programs that change them.

import { python } from "./scripts.mjs";

export const USERS = [
  [
    "sudo and su run a command as another user",
    `sudo -n id -u; sudo -u nobody id -un; sudo -g daemon id -gn; sudo su nobody -s /bin/sh -c 'id -un'
    sudo -i pwd; [ "$(sudo printenv SUDO_USER)" = "$(id -un)" ]; sudo sudo -u nobody id -u`,
    "0\nnobody\ndaemon\nnobody\n/root\n65534",
  ],
  [
    "sudo passes on input, the directory, the status and a signal",
    `echo text | sudo tee file >/dev/null; stat -c %U file; cat file; sudo sh -c 'exit 7' || echo $?
    sudo sh -c 'trap "echo ended; exit 3" TERM; touch ready; while sleep 0.05; do :; done' &
    eventually test -e ready; setsid -w kill $!; wait $! || echo $?`,
    "root\ntext\n7\nended\n3",
  ],
  [
    "sudo reads from a terminal, and Ctrl-C reaches its command",
    python(`
import os, pty
pid, terminal = pty.fork()
if pid == 0:
    os.execvp("sudo", ["sudo", "sh", "-c", 'trap "exit 5" INT; echo ready; read line; echo got $line; while sleep 0.05; do :; done'])
def wait_for(text, seen=b""):
    while text not in seen: seen += os.read(terminal, 100)
wait_for(b"ready"); os.write(terminal, b"typed\\r"); wait_for(b"got typed"); os.write(terminal, b"\\x03")
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))`),
    "5",
  ],
  [
    "sudoers decides who may run what",
    `sudo useradd limited; as() { sudo -u limited "$@" 2>&1 || true; }
    as sudo -n id -u
    echo 'limited ALL=(root) NOPASSWD: /usr/bin/id' | sudo install -m 440 /dev/stdin /etc/sudoers.d/limited
    as sudo -n id -u; as sudo -n whoami; sudo rm /etc/sudoers.d/limited; sudo userdel limited`,
    "sudo: a password is required\n0\nsudo: a password is required",
  ],
  [
    "su takes the right password and no other",
    `sudo useradd guarded; echo guarded:sesame | sudo chpasswd
    for password in sesame wrong; do echo $password | su guarded -c 'id -un' 2>/dev/null || echo refused; done
    sudo userdel guarded`,
    "guarded\nrefused",
  ],
  [
    "a setuid program has its owner's id, and ignores its caller's libraries",
    `sudo install -g bin -m 6755 /usr/bin/id /usr/bin/printenv .
    ./id -un; ./id -gn; [ "$(./id -ru)" = "$(id -u)" ]
    KEPT=yes LD_LIBRARY_PATH=/tmp ./printenv KEPT LD_LIBRARY_PATH || true
    sudo chmod 4750 id; ./id 2>/dev/null || echo $?`,
    "root\nbin\nyes\n126",
  ],
  [
    "a setuid program's owner need not be root",
    "sudo install -o daemon -m 4755 /usr/bin/id .; ./id -un",
    "daemon",
  ],
  [
    "a closed directory does not tell what it holds",
    `sudo install -d -m 700 closed; sudo mkdir closed/there; ln -s closed/there/../.. link
    for path in closed/there closed/absent link; do stat -f $path 2>&1 | grep -o 'Permission denied' || true; done`,
    "Permission denied\nPermission denied\nPermission denied",
  ],
  [
    "a group shares a directory, and others are kept out",
    `sudo groupadd team; sudo useradd -G team member; sudo install -d -g team -m 2770 shared
    sudo -u member touch shared/file; sudo stat -c '%U %G' shared/file; ls shared 2>&1 || true
    sudo userdel member; sudo groupdel team`,
    "member team\nls: cannot open directory 'shared': Permission denied",
  ],
  [
    "only root reads secrets, gives files away and signals others",
    `touch file; for command in 'cat /etc/shadow' 'chown 0 file' 'kill -0 1'; do
      $command &>/dev/null || echo -n 'no '; sudo $command >/dev/null && echo yes
    done`,
    "no yes\nno yes\nno yes",
  ],
];
