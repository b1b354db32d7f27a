// A real Kubernetes control plane, in the test's network namespace.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import { join } from "node:path";

import { Daemon } from "../../cluster/services/daemon.mjs";
import { E2E_ROOT, REPOSITORY, execute, succeed } from "../../e2e/support/programs.mjs";

assert.ok(process.env.E2E_OFFLINE, "Kubernetes must run in a network namespace with no way out");

export const TOOLS = join(REPOSITORY, "target/tools/kubernetes/bin");
/** Where the API server and the other services listen. */
export const HOST = "192.0.2.1";

const ETCD = "http://127.0.0.1:2379";
const CONTROLLERS = [
  ...["deployment", "replicaset", "garbage-collector", "serviceaccount", "disruption", "endpointslice"],
  ...["horizontal-pod-autoscaler", "ephemeral-volume", "persistentvolume-binder"],
  "persistentvolumeclaim-protection",
];

export class ControlPlane {
  directory = fs.mkdtempSync(join(E2E_ROOT, "kubernetes-"));
  /** One certificate is the authority, the servers' and the API server's as a client. */
  certificate = join(this.directory, "certificate.pem");
  key = join(this.directory, "key.pem");
  config = join(this.directory, "kubeconfig");
  #daemons = [];

  async start() {
    assert.ok(fs.existsSync(TOOLS), "Kubernetes is missing; run make test-chart");
    fs.chmodSync(this.directory, 0o755);
    await succeed(["ip", "address", "add", `${HOST}/32`, "dev", "lo"]);
    const tokens = await this.#makeCredentials();
    await this.#run(
      "etcd",
      [
        `--data-dir=${this.directory}/etcd`,
        `--listen-client-urls=${ETCD}`,
        `--advertise-client-urls=${ETCD}`,
      ],
      async () => assert.ok((await fetch(`${ETCD}/health`)).ok),
    );
    const apiServer = [
      ...[`--etcd-servers=${ETCD}`, `--bind-address=${HOST}`, `--advertise-address=${HOST}`],
      ...[`--tls-cert-file=${this.certificate}`, `--tls-private-key-file=${this.key}`],
      ...[`--kubelet-client-certificate=${this.certificate}`, `--kubelet-client-key=${this.key}`],
      ...[`--service-account-key-file=${this.key}`, `--service-account-signing-key-file=${this.key}`],
      ...[`--service-account-issuer=https://${HOST}`, `--token-auth-file=${tokens}`],
      ...["--authorization-mode=RBAC", "--allow-privileged", "--service-cluster-ip-range=203.0.113.0/24"],
      "--kubelet-preferred-address-types=InternalIP",
    ];
    await this.#run("kube-apiserver", apiServer, () => this.kubectl("get", "--raw=/readyz"));
    const client = [`--kubeconfig=${this.config}`, "--leader-elect=false", "--secure-port=0"];
    await this.#run("kube-scheduler", client, async () => {});
    const controllers = [
      `--controllers=${CONTROLLERS.map((name) => `${name}-controller`)}`,
      `--flex-volume-plugin-dir=${this.directory}/plugins`,
    ];
    await this.#run("kube-controller-manager", [...client, ...controllers], () =>
      this.get("serviceaccount/default"),
    );
  }

  async stop() {
    await Promise.all(this.#daemons.map((daemon) => daemon.stop("SIGKILL")));
    fs.rmSync(this.directory, { recursive: true });
  }

  kubectl(...args) {
    const options = [`--kubeconfig=${this.config}`, `--cache-dir=${this.directory}/cache`];
    return succeed([join(TOOLS, "kubectl"), ...options, ...args]);
  }

  /** Gives `{status, stdout, stderr}`. */
  helm(...args) {
    const homes = ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"];
    const env = Object.fromEntries(homes.map((name) => [name, join(this.directory, "cache")]));
    return execute([join(TOOLS, "helm"), `--kubeconfig=${this.config}`, ...args], { env });
  }

  /** Gives the object, or the objects of a kind. */
  async get(...args) {
    const found = JSON.parse(await this.kubectl("get", "--output=json", ...args));
    return found.items ?? found;
  }

  create(...items) {
    return this.kubectl("create", "--filename", this.file({ apiVersion: "v1", kind: "List", items }));
  }

  /** Writes a value as JSON, and gives the file's path. */
  file(value) {
    const path = join(this.directory, `${randomUUID()}.json`);
    fs.writeFileSync(path, JSON.stringify(value));
    return path;
  }

  async #makeCredentials() {
    await succeed([
      ...["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=kubernetes"],
      ...["-addext", `subjectAltName=IP:${HOST},DNS:*.default.svc`, "-out", this.certificate],
      ...["-keyout", this.key],
    ]);
    const [token, tokens] = [randomUUID(), join(this.directory, "tokens")];
    fs.writeFileSync(tokens, `${token},test,test,system:masters\n`, { mode: 0o600 });
    const authority = fs.readFileSync(this.certificate, "base64");
    const cluster = { server: `https://${HOST}:6443`, "certificate-authority-data": authority };
    const config = {
      apiVersion: "v1",
      kind: "Config",
      clusters: [{ name: "test", cluster }],
      users: [{ name: "test", user: { token } }],
      contexts: [{ name: "test", context: { cluster: "test", user: "test" } }],
      "current-context": "test",
    };
    fs.writeFileSync(this.config, JSON.stringify(config), { mode: 0o600 });
    return tokens;
  }

  async #run(name, args, probe) {
    const daemon = new Daemon([join(TOOLS, name), ...args], join(this.directory, `${name}.log`), probe);
    this.#daemons.push(daemon);
    await daemon.start();
  }
}
