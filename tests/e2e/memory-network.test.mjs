// Whatever its sockets are doing, a sandbox is either saved so that it carries on, or refused and left running.

import assert from "node:assert/strict";
import test from "node:test";

import { ENGINE_FLAGS } from "./engines/engine.mjs";
import { PRELUDE } from "./network/client.mjs";
import { startEgress } from "./network/egress.mjs";
import { SILENT } from "./network/internet.mjs";
import { apiOf, keptSnapshots } from "./support/api.mjs";
import { MEMORY, createThinking, tell } from "./support/memory.mjs";
import { assertRefusal } from "./support/refusals.mjs";
import { assertVolumesMatchRecords, clear } from "./support/state.mjs";
import "./support/unprepared.mjs";

const { server } = await startEgress(ENGINE_FLAGS);
const api = apiOf(server);
test.afterEach(() => clear(server));

/** Gives the session of the sandbox `source`, whose interpreter has run `setUp`. */
async function createSource(setUp) {
  const { session } = await createThinking(server, "source", "");
  assert.equal(await tell(server, session.id, PRELUDE + setUp), null);
  return session;
}

test("sockets that have the sandbox's own address carry on in another slot", async () => {
  const session = await createSource(`
outside, closed = udp_socket(), udp_socket(OUTSIDE, 9)
me = outside.getsockname()[0]
listener, bound = socket.create_server((me, 5000)), socket.socket(type=socket.SOCK_DGRAM)
bound.bind((me, 5000))
# This connection breaks, and must not take the restore with it.
near, far = connect(me, 5000), listener.accept()[0]`);
  const use = `
udp_socket(me, 5000).send(b"a"); connect(me, 5000).send(b"b")
inside = bound.recv(1) + listener.accept()[0].recv(1)
reply = [me, inside.decode(), exchange(outside).decode(), outcome("exchange(closed)"), tcp()]`;
  const fork = await api.fork("source", MEMORY);
  await api.stop(fork.session.id, MEMORY);
  for (const { id } of [session, (await api.resume(fork.sandbox.name)).session])
    assert.deepEqual(await tell(server, id, use), ["198.19.255.254", "ab", "hi", "ECONNREFUSED", "hibye"]);
});

test("connections that have ended do not hold up new ones from their ports", async () => {
  // The server closes first, so its end lingers. A stall would last a minute.
  await createSource(`
listener = socket.create_server(("127.0.0.1", 5000))
def visit(port):
    with socket.create_connection(("127.0.0.1", 5000), 30, ("127.0.0.1", port)) as client:
        listener.accept()[0].close()
        return client.recv(1) == b""
assert all(visit(port) for port in range(6000, 6020))`);
  const { session } = await api.fork("source", MEMORY);
  assert.equal(
    await tell(server, session.id, "reply = all(visit(port) for port in range(6000, 6020))"),
    true,
  );
});

test("a connection to the outside that is still being made is refused, and does not stop a save", async () => {
  const source = await createSource(`
import select
pending = socket.socket(); pending.setblocking(False); pending.connect_ex(("${SILENT}", PORT))`);
  const use = `
select.select([], [pending], [], 120)
reply = [errno.errorcode[pending.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)], tcp()]`;
  for (const { id } of [source, (await api.fork("source", MEMORY)).session])
    assert.deepEqual(await tell(server, id, use), ["ECONNREFUSED", "hibye"]);
});

test("a full backlog refuses the save until it has been served", async () => {
  // The gVisor of Debian 13 could not restore the connections that wait.
  const { id } = await createSource(`
listener, clients = socket.create_server(("127.0.0.1", 5000), backlog=2), [socket.socket() for _ in range(5)]
for client in clients: client.setblocking(False); client.connect_ex(("127.0.0.1", 5000)); time.sleep(0.05)`);
  assertRefusal(await api.attempt.stop(id, MEMORY), 409, "memory_not_saved", /runs on: .*backlog is full/);
  assert.equal(await tell(server, id, "accepted = [listener.accept()[0] for _ in clients]"), null);
  const { session } = await api.fork("source", MEMORY);
  const use = `
for client in clients: client.send(b"x")
reply = sum(len(each.recv(1)) for each in accepted)`;
  assert.equal(await tell(server, session.id, use), 5);
});

test("a nested network namespace refuses the save, and goes on working", async () => {
  const { id } = await createSource(`
import subprocess
program = """
import socket, sys
listener = socket.create_server(("", 7000))
for line in sys.stdin:
    socket.create_connection(("127.0.0.1", 7000), 30).send(line.encode())
    print(listener.accept()[0].recv(9).decode(), end="", flush=True)"""
nested = subprocess.Popen(["unshare", "-Urn", "python3", "-c", program], stdin=-1, stdout=-1, text=True)
def echo(): print("hi", file=nested.stdin, flush=True); return nested.stdout.readline()
assert echo() == "hi\\n"`);
  assertRefusal(
    await api.attempt.fork("source", MEMORY),
    409,
    "memory_not_saved",
    /runs on: .*network namespace/,
  );
  assert.equal(await tell(server, id, "reply = echo(); nested.communicate()"), "hi\n");
  assert.equal((await api.fork("source", MEMORY)).session.restored, true);
});

/** Each makes a namespace that no process's main thread is in. `release()` lets go of it. */
const HOLDERS = {
  "a thread": `
entered, leave, heard = threading.Event(), threading.Event(), threading.Event()
def stay():
    os.unshare(os.CLONE_NEWNET)
    with socket.create_server(("", 7000)):
        entered.set(); leave.wait()
        # A save that was refused only afterwards would have broken the listener.
        socket.create_connection(("127.0.0.1", 7000), 30).close()
        heard.set()
thread = threading.Thread(target=stay); thread.start(); entered.wait()
def release(): leave.set(); thread.join(); assert heard.is_set()`,
  "a descriptor": `
held = within_another(lambda: open("/proc/self/ns/net"))
release = held.close`,
  "a socket": `
held = within_another(socket.socket)
release = held.close`,
  "a mount": `
os.system("touch /tmp/net && unshare --net=/tmp/net true")
def release(): os.system("umount /tmp/net")`,
};

for (const [holder, hold] of Object.entries(HOLDERS))
  test(`a network namespace that only ${holder} keeps refuses the save, until it is gone`, async () => {
    const program = `
import os, socket, threading
def within_another(make):
    with open("/proc/self/ns/net") as own:
        os.unshare(os.CLONE_NEWNET); made = make(); os.setns(own)
    return made
${hold}
print(flush=True); input(); release(); print(flush=True); input()`;
    const { id } = await createSource(`
import subprocess
holder = subprocess.Popen(["sudo", "python3", "-c", ${JSON.stringify(program)}], stdin=-1, stdout=-1, text=True)
assert holder.stdout.readline() == "\\n"`);
    const refusal = await api.attempt.fork("source", MEMORY);
    assertRefusal(refusal, 409, "memory_not_saved", /runs on: .*network namespace/);
    assert.deepEqual([await keptSnapshots(server), (await server.listSandboxes()).length], [[], 1]);
    await assertVolumesMatchRecords(server);
    const release = "print(file=holder.stdin, flush=True); reply = holder.stdout.readline()";
    assert.equal(await tell(server, id, release), "\n");
    assert.equal((await api.fork("source", MEMORY)).session.restored, true);
  });
