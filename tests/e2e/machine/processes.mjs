// Services, signals, terminals, and looking into other processes.

import { python } from "./scripts.mjs";

const START_DAEMON = `cp /usr/bin/sleep daemon
  control() { sudo /usr/sbin/start-stop-daemon --quiet --pidfile /run/check.pid --exec "$PWD/daemon" "$@"; }
  start() { control --start --background --make-pidfile --chuid nobody -- 600; eventually control --status; }
  start; pid=$(</run/check.pid)`;

export const PROCESSES = [
  [
    "a service of another user's is found, restarted and stopped",
    `${START_DAEMON}
    control --stop --retry 60; start; [ "$(</run/check.pid)" != "$pid" ]; pgrep -cxu nobody daemon
    control --stop --retry 60 --remove-pidfile; control --status || echo $?`,
    "1\n3",
  ],
  [
    "root lists another user's open files and traces it, and others cannot",
    `${START_DAEMON}
    sudo lsof -w -a -p "$pid" -d txt -Fn | grep -c '/daemon$'
    trace() { "$@" python3 -c "import ctypes; print(ctypes.CDLL(None).ptrace(16, $pid, 0, 0))"; }
    trace env; trace sudo; control --stop --signal KILL --remove-pidfile`,
    "1\n-1\n0",
  ],
  [
    "a user sees where their own processes are",
    `sleep 600 & eventually grep -q sleep /proc/$!/comm; [ "$(readlink /proc/$!/cwd)" = "$PWD" ]; readlink /proc/$!/exe; kill $!`,
    "/usr/bin/sleep",
  ],
  [
    "an orphan lives on, and is reaped when it ends",
    `(setsid sleep 600 &>/dev/null & echo $! >pid); pid=$(<pid); kill -0 "$pid"
    kill "$pid"; eventually test ! -e "/proc/$pid"; echo reaped`,
    "reaped",
  ],
  [
    "a job stops, continues and dies of its signal",
    `sleep 600 & state() { [[ $(ps -o stat= -p $!) == $1* ]]; }
    kill -STOP $!; eventually state T; kill -CONT $!; eventually state S; kill -SEGV $!; wait $! || echo $?
    timeout 0.1 sleep 600 || echo $?; yes | head -n 1 || echo "\${PIPESTATUS[0]}"`,
    "139\n124\ny\n141",
  ],
  [
    "a process can lower its priority and its limits",
    `nice -n 5 nice; (ulimit -f 1; trap '' XFSZ; head -c 5000 /dev/zero >file) 2>/dev/null || stat -c %s file
    (ulimit -v 200000; python3 -c 'b"x" * (400 << 20)') 2>&1 | tail -n 1 || true`,
    "5\n1024\nMemoryError",
  ],
  [
    "tmux keeps a shell on a terminal",
    `tmux() { command tmux -S socket "$@"; }; tmux new-session -d -x 90 -y 20 sh; tmux send-keys 'stty size >size' Enter
    eventually test -s size; cat size; tmux kill-server`,
    "20 90",
  ],
  [
    "a program learns that its terminal was resized",
    python(`
import os, pty, signal, termios
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
pid, terminal = pty.fork()
if pid == 0:
    print("ready", flush=True); os._exit(0 if signal.sigtimedwait([signal.SIGWINCH], 5) else 1)
os.read(terminal, 100); termios.tcsetwinsize(terminal, (30, 100))
print("signalled" if os.waitpid(pid, 0)[1] == 0 else "not signalled")`),
    "signalled",
  ],
  [
    "workers share locks, queues and memory",
    python(`
import multiprocessing, multiprocessing.shared_memory as shared
def work(name, lock):
    with lock: memory = shared.SharedMemory(name); memory.buf[0] += 1; memory.close()
memory, lock = shared.SharedMemory(create=True, size=1 << 20), multiprocessing.Lock()
workers = [multiprocessing.Process(target=work, args=(memory.name, lock)) for _ in range(3)]
for worker in workers: worker.start()
for worker in workers: worker.join()
with multiprocessing.Pool(2) as pool: print(memory.buf[0], pool.map(abs, [-1, -2]))
memory.close(); memory.unlink()`),
    "3 [1, 2]",
  ],
  [
    "System V memory, semaphores and queues can be made",
    `for kind in M:m S:s; do id=$(ipcmk "-\${kind%:*}" 64); ipcrm "-\${kind#*:}" "\${id##* }"; done
    id=$(ipcmk -Q); ipcrm -q "\${id##* }"; echo made`,
    "made",
  ],
  [
    "a process finds itself in /proc and /dev",
    `readlink /proc/self/exe; tr '\\0' ' ' </proc/self/cmdline >/dev/null; A=b grep -azx A=b /proc/self/environ | tr -d '\\0'; echo
    echo in | cat /dev/stdin <(echo substituted) >/dev/stdout; findmnt -no TARGET /; echo x 2>/dev/null >/dev/full || echo full`,
    "/usr/bin/readlink\nA=b\nin\nsubstituted\n/\nfull",
  ],
];
