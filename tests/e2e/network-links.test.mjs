// Whatever is written on a sandbox's link counts as that sandbox's, or is dropped.

import assert from "node:assert/strict";
import { join } from "node:path";
import test from "node:test";

import { ENGINE_FLAGS } from "./engines/engine.mjs";
import { inGateway, routedAddresses } from "./network/gateway.mjs";
import { OUTSIDE } from "./network/internet.mjs";
import { apiOf } from "./support/api.mjs";
import { sandboxProcesses, statusOf } from "./support/host.mjs";
import { untilEqual } from "./support/poll.mjs";
import { succeed } from "./support/programs.mjs";
import { PYTHON } from "./support/python.mjs";
import { startClearedServer } from "./support/state.mjs";
import "./support/unprepared.mjs";

const PORTABLE = "198.19.255.254";
const SEND_FRAME = join(import.meta.dirname, "programs/send_frame.py");

const server = await startClearedServer({ flags: ENGINE_FLAGS });

/** Whether it is PID 1 of a container or a jail, and so in the namespace that has the link. */
const isFirst = (pid) => /^\d+\s+1$/.test(statusOf(pid).NSpid);

/** A new sandbox, with a way to write on its link as only the host's root can. */
async function createGuest(engine) {
  const [processes, addresses] = [await sandboxProcesses(server), await routedAddresses(server)];
  const { session } = await apiOf(server).create({ __engine: engine, networkPolicy: { mode: "deny-all" } });
  const address = (await routedAddresses(server)).find((each) => !addresses.includes(each));
  const pid = (await sandboxProcesses(server)).find((each) => !processes.includes(each) && isFirst(each));
  const enter = ["nsenter", "--net", "--target", pid];
  return {
    address,
    send: (source, port, part) => succeed([...enter, PYTHON, SEND_FRAME, source, OUTSIDE, `${port}`, part]),
    async deniedPorts() {
      const { connections } = await server.call("GET", `/forkyard/v1/sessions/${session.id}/connections`);
      return connections.map(({ port }) => port).sort();
    },
  };
}

test("a packet in another's name is dropped", async () => {
  const guests = [await createGuest("gvisor"), await createGuest("gvisor"), await createGuest("container")];
  const sources = [PORTABLE, ...guests.map(({ address }) => address)];
  // A port's last two digits say who sent to it, and in whose name.
  for (const [sender, guest] of guests.entries())
    for (const [name, source] of sources.entries())
      await guest.send(source, 110 + 10 * sender + name, "whole");
  await untilEqual(
    () => Promise.all(guests.map((guest) => guest.deniedPorts())),
    [[110, 111], [120, 122], [133]],
  );
});

test("the fragments of two sandboxes with one address are never joined", async () => {
  const [one, other] = [await createGuest("gvisor"), await createGuest("gvisor")];
  const joined = async () => {
    const counters = await inGateway(
      server,
      "nstat",
      "--json",
      "--ignore",
      "--noupdate",
      "--zeros",
      "IpReasmOKs",
    );
    return JSON.parse(counters).kernel.IpReasmOKs;
  };
  const before = await joined();
  await one.send(PORTABLE, 100, "first");
  await other.send(PORTABLE, 100, "last");
  assert.equal(await joined(), before);
  await one.send(PORTABLE, 100, "last");
  await untilEqual(joined, before + 1);
});
