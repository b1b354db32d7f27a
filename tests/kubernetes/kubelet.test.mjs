// The image and the chart under a real kubelet, in an emulated machine. Each test goes on from the last.

import assert from "node:assert/strict";
import fs from "node:fs";
import test from "node:test";

import { Sandbox } from "@vercel/sandbox";

import { CONSOLE, EmulatedMachine, busyboxImage } from "./support/machine.mjs";
import { serveMetrics } from "./support/metrics-adapter.mjs";
import { Release, eventually } from "./support/release.mjs";

const release = new Release();
const { kubernetes } = release;
const machine = new EmulatedMachine(kubernetes);

// One small machine holds all the pods.
const VALUES = {
  replicas: 2,
  onePerMachine: false,
  resources: { requests: { cpu: "100m", memory: "128Mi" } },
  settings: { prepared: 0, standbys: 0, lease: "3m", "node-capacity": 2, "memory-per-vcpu": "64MiB" },
};

let token;
let hasFailed = false;

test.before(async () => {
  await release.startServices();
  await machine.start();
  for (let number = 0; number < 8; number++) {
    const hostPath = { path: `/srv/volumes/${number}`, type: "DirectoryOrCreate" };
    const spec = { capacity: { storage: "200Gi" }, accessModes: ["ReadWriteOnce"], hostPath };
    await kubernetes.create({
      apiVersion: "v1",
      kind: "PersistentVolume",
      metadata: { name: `v${number}` },
      spec,
    });
  }
  await eventually(`the kubelet; see ${CONSOLE}`, async () => (await kubernetes.get("nodes")).some(isReady));
  await kubernetes.kubectl("taint", "nodes", "--all", "node.kubernetes.io/not-ready-");
});

test.beforeEach(() => assert.ok(!hasFailed, "an earlier test has failed"));

test.afterEach(async (context) => {
  if (context.passed || hasFailed) return;
  hasFailed = true;
  context.diagnostic(await kubernetes.kubectl("get", "pods,events"));
  const logs = [
    "logs",
    "--selector=app.kubernetes.io/name=forkyard",
    "--prefix",
    "--tail=30",
    "--ignore-errors",
  ];
  context.diagnostic(await kubernetes.kubectl(...logs));
});

test.after(async () => {
  await machine.stop();
  await release.stopServices();
});

function isReady({ status }) {
  return status.conditions?.some(({ type, status }) => type === "Ready" && status === "True");
}

async function readyPods() {
  return (await release.pods()).filter(isReady);
}

function untilReady(count, is = () => true) {
  return eventually(`${count} ready pods`, async () => {
    const pods = await readyPods();
    return pods.length === count && pods.every(is) && pods;
  });
}

function urlOf(pod) {
  return `http://${pod.status.podIP}:7440`;
}

async function call(pod, method, path, body) {
  const response = await fetch(urlOf(pod) + path, {
    method,
    body,
    headers: { authorization: `Bearer ${token}` },
  });
  const text = await response.text();
  assert.ok(response.ok, `${method} ${path} answered ${response.status}: ${text}`);
  return JSON.parse(text);
}

/** The SDK's parameters for sending every request to this pod. */
function through(pod) {
  const claims = JSON.parse(Buffer.from(token.split(".")[1], "base64url"));
  const redirected = (url, options) => {
    const { pathname, search } = new URL(url);
    return fetch(urlOf(pod) + pathname + search, options);
  };
  return { token, teamId: claims.owner_id, projectId: claims.project_id, fetch: redirected };
}

function create(pod, name) {
  return Sandbox.create({ ...through(pod), name, image: "busybox", persistent: true, timeout: 3_600_000 });
}

async function shell(pod, name, script) {
  const sandbox = await Sandbox.get({ ...through(pod), name });
  const command = await sandbox.runCommand("sh", ["-c", script]);
  assert.equal(command.exitCode, 0, await command.stderr());
  return (await command.stdout()).trim();
}

/** The pod that runs the sandbox, and then the other. */
async function ownerFirst(name) {
  const pods = await untilReady(2);
  const { session } = await call(
    pods[0],
    "GET",
    `/v2/sandboxes/${name}?projectId=${through(pods[0]).projectId}`,
  );
  const { nodes } = await call(pods[0], "GET", "/forkyard/v1/nodes");
  const owner = nodes.find(({ id }) => id === session.nodeId).name;
  return pods[0].metadata.name === owner ? pods : pods.reverse();
}

function exec(pod, ...command) {
  return kubernetes.kubectl("exec", pod.metadata.name, "--", ...command);
}

test("the pods become ready, join one cluster at their own addresses, and stand behind the Service", async (t) => {
  const notes = await release.apply(VALUES);
  const pods = await untilReady(2);
  t.diagnostic(/Debian 13.*/.exec(fs.readFileSync(CONSOLE, "utf8"))[0]);
  token = (await kubernetes.kubectl(.../\$\(kubectl (.*)\)/.exec(notes)[1].split(" "))).trim();

  const { nodes } = await call(pods[0], "GET", "/forkyard/v1/nodes");
  assert.deepEqual(
    nodes.map(({ name, address, state }) => [name, address, state]).sort(),
    pods.map(({ metadata, status }) => [metadata.name, `${status.podIP}:7441`, "ready"]).sort(),
  );
  await eventually("both endpoints", async () => {
    const [slice] = await kubernetes.get("endpointslices", "--selector=kubernetes.io/service-name=forkyard");
    return slice.ports[0].port === 7440 && slice.endpoints.filter((it) => it.conditions.ready).length === 2;
  });
  await exec(pods[0], "forkyard", "doctor");
});

test("a sandbox runs commands through either pod", async () => {
  const [first, second] = await untilReady(2);
  await call(first, "PUT", "/forkyard/v1/images/busybox", busyboxImage());
  await create(second, "kept");
  await shell(first, "kept", "echo one >/tmp/notes");
  assert.equal(await shell(second, "kept", "cat /tmp/notes"), "one");
});

test("two pods on a machine give their sandboxes different user ids", async () => {
  const [pod] = await untilReady(2);
  const claims = await exec(pod, "find", "/run/forkyard/claims", "-type", "f", "-size", "+0");
  assert.equal(claims.trim().split("\n").length, 2);
});

test("a sandbox's memory limit kills its command, and not the container", async () => {
  const [owner] = await ownerFirst("kept");
  const limits = await exec(
    owner,
    "bash",
    "-c",
    `cat /sys/fs/cgroup$(cut -c4- /proc/1/cgroup)/../node/*/*/work/memory.max`,
  );
  assert.equal(Number(limits), 2 * 64 * 2 ** 20);
  const sandbox = await Sandbox.get({ ...through(owner), name: "kept" });
  const hog = await sandbox.runCommand("busybox", [
    "dd",
    "if=/dev/zero",
    "of=/dev/null",
    "bs=256M",
    "count=1",
  ]);
  assert.equal(hog.exitCode, 137);
  assert.equal(await shell(owner, "kept", "cat /tmp/notes"), "one");
  const pods = await untilReady(2);
  assert.deepEqual(
    pods.map(({ status }) => status.containerStatuses[0].restartCount),
    [0, 0],
  );
});

test("deleting a pod lets a command finish, and hands the sandbox over with its files", async () => {
  const [owner, other] = await ownerFirst("kept");
  const sandbox = await Sandbox.get({ ...through(other), name: "kept" });
  const script = "until [ -e /tmp/gate ]; do sleep 1; done; echo two >>/tmp/notes";
  const command = await sandbox.runCommand({ cmd: "sh", args: ["-c", script], detached: true });
  // Asked now, since a stopped session answers for no command.
  const ended = command.wait();

  await kubernetes.kubectl("delete", "pod", owner.metadata.name, "--wait=false");
  await eventually("the node to drain", async () => (await fetch(`${urlOf(owner)}/readyz`)).status === 503);
  await sandbox.writeFiles([{ path: "/tmp/gate", content: Buffer.alloc(0) }]);
  await kubernetes.kubectl("wait", "--for=delete", "--timeout=10m", `pod/${owner.metadata.name}`);

  assert.equal((await ended).exitCode, 0);
  const { nodes } = await call(other, "GET", "/forkyard/v1/nodes");
  assert.ok(nodes.every(({ name }) => name !== owner.metadata.name));
  assert.equal(await shell(other, "kept", "cat /tmp/notes"), "one\ntwo");
});

test("a crash restarts the container, which ends the sandbox's processes and keeps its files", async () => {
  const [owner, other] = await ownerFirst("kept");
  await shell(other, "kept", "echo three >>/tmp/notes");
  // The exec may be killed along with the container before it can report.
  await exec(owner, "bash", "-c", "kill -KILL $(</proc/1/task/1/children)").catch(() => {});
  const restarts = (pod) => pod.status.containerStatuses[0].restartCount;
  await untilReady(2, (pod) => restarts(pod) === Number(pod.metadata.name === owner.metadata.name));
  const path = `/v2/sandboxes/kept?projectId=${through(other).projectId}`;
  assert.notEqual((await call(other, "GET", path)).session.status, "running");
  assert.equal(await shell(other, "kept", "cat /tmp/notes"), "one\ntwo\nthree");
});

test("the disruption budget lets one pod be evicted, and not a second", async () => {
  const [first, second] = await untilReady(2);
  const evict = ({ metadata: { name } }) => {
    const eviction = kubernetes.file({ apiVersion: "policy/v1", kind: "Eviction", metadata: { name } });
    const path = `/api/v1/namespaces/default/pods/${name}/eviction`;
    return kubernetes.kubectl("create", "--raw", path, "--filename", eviction);
  };
  await kubernetes.kubectl(
    "wait",
    "pdb/forkyard",
    "--for=jsonpath={.status.disruptionsAllowed}=1",
    "--timeout=10m",
  );
  await kubernetes.kubectl("cordon", first.spec.nodeName);
  try {
    await evict(first);
    await assert.rejects(evict(second), /disruption budget/);
  } finally {
    await kubernetes.kubectl("uncordon", first.spec.nodeName);
  }
  await untilReady(2);
});

test("an upgrade replaces every pod, and the files come along", async () => {
  const [pod] = await untilReady(2);
  await shell(pod, "kept", "echo four >>/tmp/notes");
  await release.apply({ ...VALUES, data: { kind: "emptyDir" } });
  const [upgraded] = await untilReady(2, ({ spec }) => spec.volumes[0].emptyDir);
  await eventually("the old pods to go", async () => (await kubernetes.get("pods")).length === 2);
  assert.equal(await shell(upgraded, "kept", "cat /tmp/notes"), "one\ntwo\nthree\nfour");
});

test("the autoscaler adds a node when the others fill up", async (t) => {
  await serveMetrics(t, kubernetes, readyPods);
  await release.apply({
    ...VALUES,
    data: { kind: "emptyDir" },
    autoscaling: { enabled: true, maxReplicas: 3 },
  });
  await kubernetes.kubectl("wait", "hpa/forkyard", "--for=condition=ScalingActive", "--timeout=10m");
  assert.equal((await kubernetes.get("hpa/forkyard")).status.desiredReplicas, 2);

  const [pod] = await untilReady(2);
  for (const name of ["second", "third", "fourth"]) await create(pod, name);
  await untilReady(3);
  assert.equal((await call(pod, "GET", "/forkyard/v1/nodes")).nodes.length, 3);
});

test("after an uninstallation, a new release has the sandboxes' files", async () => {
  const [pod] = await readyPods();
  await shell(pod, "kept", "echo five >>/tmp/notes");
  await release.uninstall();
  await eventually("the pods to go", async () => (await kubernetes.get("pods")).length === 0);
  await release.apply({ ...VALUES, replicas: 1 });
  const [fresh] = await untilReady(1);
  assert.equal(await shell(fresh, "kept", "cat /tmp/notes"), "one\ntwo\nthree\nfour\nfive");
  const attached = await exec(
    fresh,
    "bash",
    "-c",
    "basename -a $(cat /sys/block/loop*/loop/backing_file) | sort",
  );
  assert.equal(attached, "image-pool\npool\n", "no earlier pod may leave its pools attached");
});
