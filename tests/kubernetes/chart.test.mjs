// The chart against a real control plane. No kubelet runs here.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { until } from "../e2e/support/poll.mjs";
import { FORKYARD_BIN, succeed } from "../e2e/support/programs.mjs";
import { HOST } from "./support/control-plane.mjs";
import { runAsProcess } from "./support/process.mjs";
import { CHART, Release, eventually } from "./support/release.mjs";

const release = new Release();
const { kubernetes } = release;
test.before(() => release.startServices());
test.after(() => release.stopServices());

const KINDS = "deployments,services,poddisruptionbudgets,horizontalpodautoscalers,ingresses,networkpolicies";
const PEER = { namespaceSelector: { matchLabels: { "kubernetes.io/metadata.name": "apps" } } };
const EVERY_OPTION = {
  image: { tag: `1.0@sha256:${"0".repeat(64)}`, pullPolicy: "Always", pullSecrets: ["registry"] },
  previewUrl: "https://previews.example:8443",
  autoscaling: { enabled: true, minReplicas: 1 },
  drain: { delaySeconds: 0, timeoutSeconds: 3600, uploadSeconds: 60 },
  disruptionBudget: { maxUnavailable: "10%" },
  data: { size: "1Ti", storageClassName: "local" },
  resources: { limits: { memory: "8Gi" } },
  service: { type: "NodePort", port: 80, annotations: { "example.com/a": "b" } },
  ingress: { enabled: true, className: "edge", tlsSecretName: "api", previewTlsSecretName: "previews" },
  networkPolicy: { enabled: true, apiFrom: [PEER] },
  serviceAccountName: "default",
  priorityClassName: "system-cluster-critical",
  nodeSelector: { "example.com/pool": "sandboxes" },
  tolerations: [{ key: "example.com/pool", operator: "Exists" }],
  podAnnotations: { "prometheus.io/scrape": "false" },
  podLabels: { team: "tools", "app.kubernetes.io/name": "other" },
  extraEnv: [{ name: "FORKYARD_MAX_VCPUS", value: "4" }],
  extraVolumes: [{ name: "authorities", configMap: { name: "authorities" } }],
  extraVolumeMounts: [{ name: "authorities", mountPath: "/etc/forkyard" }],
};

async function installedKinds() {
  const objects = await kubernetes.get(KINDS, "--selector=app.kubernetes.io/instance=forkyard");
  return objects.map(({ kind }) => kind);
}

async function podSpec() {
  return (await kubernetes.get("deployment/forkyard")).spec.template.spec;
}

test("the chart passes Helm's lint, and has the binary's version", async () => {
  const values = kubernetes.file(release.values);
  const lint = await kubernetes.helm("lint", "--strict", "--kube-version=1.30.0", CHART, "--values", values);
  assert.equal(lint.status, 0, lint.stdout + lint.stderr);
  const version = (await succeed([FORKYARD_BIN, "--version"])).trim().split(" ")[1];
  const { stdout } = await kubernetes.helm("show", "chart", CHART);
  assert.deepEqual(stdout.match(/(?<=^(appV|v)ersion: ).*/gm), [version, version]);
});

test("bad values are refused by name, and nothing is installed", async () => {
  const bare = await kubernetes.helm("install", "forkyard", CHART);
  for (const name of ["/image/repository", "/publicUrl", "/secretName", "/bucket/url"]) {
    assert.ok(bare.stderr.includes(name), bare.stderr);
  }
  for (const [name, values] of [
    ["replicaCount", { replicaCount: 2 }],
    ["/replicas", { replicas: -1 }],
    ["/publicUrl", { publicUrl: "forkyard.example.com" }],
    ["/image/repository", { image: { repository: "registry.example/forkyard:1.0" } }],
    ["/bucket/url", { bucket: { url: "https://bucket" } }],
    ["/drain/timeoutSeconds", { drain: { timeoutSeconds: "5m" } }],
    ["/drain/uploadSeconds", { drain: { uploadSeconds: 0 } }],
    ["/data/size", { data: { size: "200GB" } }],
    ["max-cpus", { settings: { "max-cpus": 4 } }],
    ["/settings/disk-limit", { settings: { "disk-limit": "large" } }],
    ["database-url", { settings: { "database-url": "postgres://user:password@host/forkyard" } }],
    ["drain-timeout", { settings: { "drain-timeout": "1h" } }],
    ["autoscaling.minReplicas", { autoscaling: { enabled: true, minReplicas: 11 } }],
    ["ingress.previewTlsSecretName", { ingress: { enabled: true, previewTlsSecretName: "previews" } }],
  ]) {
    const { status, stderr } = await release.attempt(values);
    assert.ok(status === 1 && stderr.includes(name), `${name}: ${stderr}`);
  }
  assert.deepEqual(await installedKinds(), []);
});

test("an installation makes pods with a claim each, and holds no secret", async () => {
  await release.apply();
  assert.deepEqual(await installedKinds(), ["Deployment", "Service", "PodDisruptionBudget"]);
  await eventually("three claims", async () => (await kubernetes.get("persistentvolumeclaims")).length === 3);
  await eventually("the budget to count the pods", async () => {
    const { status } = await kubernetes.get("poddisruptionbudget/forkyard");
    return status.expectedPods === 3 && status.desiredHealthy === 2;
  });
  const { stdout } = await kubernetes.helm("get", "all", "forkyard");
  assert.match(stdout, /kind: Deployment/);
  for (const secret of [
    ...Object.values(release.secrets.cluster),
    release.secrets.bucket.AWS_SECRET_ACCESS_KEY,
  ]) {
    assert.ok(!stdout.includes(secret));
  }
});

test("a pod names no user or group, for whom alone the kubelet would make its tokens readable", async () => {
  const { securityContext, containers } = await podSpec();
  assert.deepEqual([securityContext, containers[0].securityContext], [{}, { privileged: true }]);
});

test("an upgrade takes every option, and turning autoscaling on or changing it removes no pod", async () => {
  await release.apply(EVERY_OPTION);
  assert.equal((await installedKinds()).length, 6);
  assert.equal((await kubernetes.get("deployment/forkyard")).spec.replicas, 3);
  await kubernetes.kubectl("scale", "deployment/forkyard", "--replicas=4");
  await release.apply({ ...EVERY_OPTION, autoscaling: { enabled: true, targetLoadPercent: 50 } });
  assert.equal((await kubernetes.get("deployment/forkyard")).spec.replicas, 4);
  await eventually("a pod with the options", async () =>
    (await release.pods()).some((pod) => pod.metadata.labels.team === "tools"),
  );

  const { terminationGracePeriodSeconds, containers } = await podSpec();
  assert.equal(terminationGracePeriodSeconds, 3660);
  assert.ok(containers[0].args.includes("--drain-timeout=3600s"));
  const { rules, tls } = (await kubernetes.get("ingress/forkyard")).spec;
  assert.deepEqual(
    rules.map(({ host }) => host),
    ["forkyard.example.com", "*.previews.example"],
  );
  assert.deepEqual(tls, [
    { hosts: ["forkyard.example.com"], secretName: "api" },
    { hosts: ["*.previews.example"], secretName: "previews" },
  ]);
  const { podSelector, ingress } = (await kubernetes.get("networkpolicy/forkyard")).spec;
  assert.deepEqual(
    ingress.map(({ ports, from }) => [ports[0].port, from]),
    [
      ["link", [{ podSelector }]],
      ["api", [PEER]],
    ],
  );
});

for (const [family, podIp, host] of [
  ["IPv4", HOST, HOST],
  ["IPv6", "::1", "[::1]"],
]) {
  test(`on ${family}, the binary takes the pod's arguments with every setting, and answers its probes`, async (t) => {
    const oidc = join(kubernetes.directory, "oidc.toml");
    fs.writeFileSync(oidc, "");
    const settings = {
      ...{ bandwidth: "10MiB", "cache-budget": "1.5 GB", "disk-limit": "8GiB", "drive-limit": "1TiB" },
      ...{ "host-reserve": "1GiB", "memory-per-vcpu": "1GiB", "output-limit": "1GiB", "pull-limit": "1GiB" },
      ...{ "prepared-memory": "64MiB", "upload-limit": "1GiB", "audit-retention": "30d", lease: "1m" },
      ...{ "event-retention": "1d", "max-timeout": "1h 30m", "max-connections": 64, "max-lookups": 64 },
      ...{ "max-processes": 1_000_000, "max-vcpus": 4, "node-capacity": 10, prepared: 0, standbys: 0, oidc },
      ...{ "stop-waits-for": "bucket", "microvm-accelerator": "tcg", "engines-dir": kubernetes.directory },
      ...{ "paused-memory": "keep", "saved-gvisor": "refuse" },
      ...{ issuer: "https://issuer.example", "otlp-endpoint": `http://${HOST}:4318` },
      ...{ "extra-ca": [kubernetes.certificate], "egress-allow": ["198.51.100.0/24", "2001:db8::/32"] },
      ...{ "no-proxy": ["example.com"], "webhook-retries": ["5s", "1m"] },
      ...{ "adopt-bucket": "none", "give-up-node": ["node_gone"] },
    };
    const schema = JSON.parse(fs.readFileSync(join(CHART, "values.schema.json"), "utf8"));
    assert.deepEqual(Object.keys(settings).sort(), Object.keys(schema.properties.settings.properties).sort());
    await release.apply({ ...EVERY_OPTION, ipv6: family === "IPv6", settings });

    const spec = await podSpec();
    const { child, ended } = runAsProcess(t, spec, release.secrets, podIp);
    const [{ ports, startupProbe, readinessProbe, livenessProbe }] = spec.containers;
    const get = ({ port, path }) =>
      fetch(`http://${host}:${ports.find(({ name }) => name === port).containerPort}${path}`);
    for (const { httpGet } of [startupProbe, readinessProbe, livenessProbe]) {
      await until(`an answer from ${httpGet.path}`, async () => {
        if (child.exitCode !== null) assert.fail((await ended).log);
        return (await get(httpGet).catch(() => undefined))?.ok;
      });
    }
    const [{ pods }] = (await kubernetes.get("horizontalpodautoscaler/forkyard")).spec.metrics;
    const metrics = await (await get({ port: "metrics", path: "/metrics" })).text();
    assert.match(metrics, new RegExp(`^${pods.metric.name}\\b.* \\d+$`, "m"));

    child.kill("SIGTERM");
    const { code, log } = await ended;
    assert.equal(code, 0, log);
    assert.match(log, /has drained and left the cluster/);
  });
}

test("uninstalling leaves no object, pod or claim", async () => {
  await release.uninstall();
  assert.deepEqual(await installedKinds(), []);
  await eventually(
    "them to go",
    async () => (await kubernetes.get("pods,persistentvolumeclaims")).length === 0,
  );
});

test("the scheduler puts one pod on each machine", async () => {
  for (const name of ["first", "second"]) {
    const labels = { "kubernetes.io/hostname": name, "kubernetes.io/os": "linux" };
    const status = { capacity: { cpu: "64", memory: "256Gi", pods: "100" } };
    await kubernetes.create({ apiVersion: "v1", kind: "Node", metadata: { name, labels }, status });
    await kubernetes.kubectl("taint", "node", name, "node.kubernetes.io/not-ready-");
  }
  await release.apply({ data: { kind: "emptyDir" } });
  const pods = await eventually("each pod to be judged", async () => {
    const pods = await release.pods();
    return pods.filter((pod) => pod.status.conditions).length === 3 && pods;
  });
  assert.deepEqual(pods.map((pod) => pod.spec.nodeName).sort(), ["first", "second", undefined]);
});
