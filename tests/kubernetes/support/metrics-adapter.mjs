// The custom metrics API, which prometheus-adapter serves in a real cluster. This one reads the pods when asked.

import { once } from "node:events";
import fs from "node:fs";
import https from "node:https";

const [GROUP, VERSION] = ["custom.metrics.k8s.io", "v1beta2"];
const API = `${GROUP}/${VERSION}`;

async function measure({ metadata: { name, namespace, annotations }, status }, metric) {
  const response = await fetch(`http://${status.podIP}:${annotations["prometheus.io/port"]}/metrics`);
  const [, value] = new RegExp(`^${metric}\\b.* (\\d+)$`, "m").exec(await response.text());
  const describedObject = { apiVersion: "v1", kind: "Pod", name, namespace };
  return { describedObject, metric: { name: metric }, timestamp: new Date().toISOString(), value };
}

async function answer(url, readyPods) {
  const { pathname } = new URL(url, "https://localhost");
  if (pathname === `/apis/${API}`) {
    const resources = [{ name: "pods/*", kind: "MetricValueList", namespaced: true, verbs: ["get"] }];
    return { apiVersion: "v1", kind: "APIResourceList", groupVersion: API, resources };
  }
  const [, metric] = decodeURIComponent(pathname).match(/\/pods\/\*\/(\w+)$/);
  const items = await Promise.all((await readyPods()).map((pod) => measure(pod, metric)));
  return { apiVersion: API, kind: "MetricValueList", metadata: {}, items };
}

/** Serves it until the test ends. */
export async function serveMetrics(context, kubernetes, readyPods) {
  const tls = { cert: fs.readFileSync(kubernetes.certificate), key: fs.readFileSync(kubernetes.key) };
  const server = https.createServer(tls, (request, response) =>
    answer(request.url, readyPods).then(
      (body) => response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(body)),
      () => response.writeHead(404).end(),
    ),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  const name = `${VERSION}.${GROUP}`;
  context.after(async () => {
    await kubernetes.kubectl("delete", `apiservice/${name}`, "service/adapter");
    server.close().closeAllConnections();
  });
  const service = { namespace: "default", name: "adapter", port: server.address().port };
  const caBundle = tls.cert.toString("base64");
  await kubernetes.create(
    {
      apiVersion: "v1",
      kind: "Service",
      metadata: { name: "adapter" },
      spec: { type: "ExternalName", externalName: "localhost" },
    },
    {
      apiVersion: "apiregistration.k8s.io/v1",
      kind: "APIService",
      metadata: { name },
      spec: {
        group: GROUP,
        version: VERSION,
        service,
        caBundle,
        groupPriorityMinimum: 1,
        versionPriority: 1,
      },
    },
  );
}
