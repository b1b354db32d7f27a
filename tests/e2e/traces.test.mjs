// Traces follow OpenTelemetry's usual variables, the operator's CAs and a caller's `traceparent`.

import assert from "node:assert/strict";
import { buffer } from "node:stream/consumers";
import test from "node:test";
import { gunzipSync } from "node:zlib";

import { HOST, startHttpsHost } from "./network/https-host.mjs";
import { until } from "./support/poll.mjs";
import { emptyServer } from "./support/server.mjs";
import "./support/unprepared.mjs";

const exports = [];
const { resolvConf, flags } = await startHttpsHost(async (request, response) => {
  exports.push({ url: request.url, headers: request.headers, body: await buffer(request) });
  response.end();
});
const server = emptyServer({ after: test.after, passed: true });
test.afterEach((context) => server.reportLog(context));
await server.bindPrivately("/etc/resolv.conf", resolvConf);

async function restartWith(env, flags) {
  if (server.running) await server.kill();
  Object.assign(server, { env, flags });
  exports.length = 0;
  await server.start();
}

/** Makes a request within a caller's trace, and gives its id. */
async function request(traceparent) {
  return (await server.request("GET", "/forkyard/v1/project", { headers: { traceparent } })).headers.get(
    "x-request-id",
  );
}

const [TRACE, PARENT] = ["0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"];

test("a request joins its caller's trace, unless that is not sampled, at a collector under --extra-ca", async () => {
  const env = {
    OTEL_EXPORTER_OTLP_HEADERS: "x-key=a%20b,x-team=blue",
    OTEL_RESOURCE_ATTRIBUTES: "region=north",
  };
  await restartWith(env, [...flags, "--otlp-endpoint", `https://${HOST}/base`]);
  const unsampled = await request(`00-${TRACE}-${PARENT}-00`);
  const ids = [await request(`00-${TRACE}-${PARENT}-01`), await request("nonsense")];
  const batches = () => exports.flatMap(({ body }) => JSON.parse(body).resourceSpans);
  const spanOf = (id) =>
    batches()
      .flatMap(({ scopeSpans }) => scopeSpans[0].spans)
      .find((span) => JSON.stringify(span).includes(id));
  await until("the spans", () => ids.every(spanOf));
  assert.partialDeepStrictEqual(spanOf(ids[0]), { traceId: TRACE, parentSpanId: PARENT });
  assert.notEqual(spanOf(ids[1]).traceId, TRACE);
  assert.equal(spanOf(unsampled), undefined);
  assert.partialDeepStrictEqual(exports[0], {
    url: "/base/v1/traces",
    headers: { "x-key": "a b", "x-team": "blue" },
  });
  const resource = batches()[0].resource.attributes.map(({ key, value }) => [key, value.stringValue]);
  assert.partialDeepStrictEqual(Object.fromEntries(resource), {
    "service.name": "forkyard",
    region: "north",
  });
});

test("the variables alone give the collector, its CA, the service's name and compression", async () => {
  await restartWith(
    {
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: `https://${HOST}/exact`,
      OTEL_EXPORTER_OTLP_CERTIFICATE: flags[1],
      OTEL_EXPORTER_OTLP_COMPRESSION: "gzip",
      OTEL_SERVICE_NAME: "sandboxes-north",
    },
    [],
  );
  const id = await request(`00-${TRACE}-${PARENT}-01`);
  const sent = await until("the span", () => exports.find(({ body }) => gunzipSync(body).includes(id)));
  assert.partialDeepStrictEqual(sent, {
    url: "/exact",
    headers: { "content-type": "application/x-protobuf" },
  });
  for (const part of [Buffer.from(TRACE, "hex"), "sandboxes-north"])
    assert.ok(gunzipSync(sent.body).includes(part));
});

test("a collector that is not trusted, or a protocol that is not built, is logged with its cause", async () => {
  const env = { OTEL_EXPORTER_OTLP_ENDPOINT: `https://${HOST}/hidden` };
  await restartWith(env, []);
  await request("");
  await until("the complaint", () => /traces are being lost: .*certificate/.test(server.log));
  assert.deepEqual(exports, []);
  assert.doesNotMatch(server.log, /hidden/);
  await restartWith({ ...env, OTEL_EXPORTER_OTLP_PROTOCOL: "grpc" }, []);
  assert.match(server.log, /cannot send traces: .*not grpc/);
});
