// The TLS parameters of --database-url mean what they mean to libpq, which is asked beside each node.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import test from "node:test";

import { apiOf } from "../e2e/support/api.mjs";
import { until } from "../e2e/support/poll.mjs";
import { execute, succeed } from "../e2e/support/programs.mjs";
import { openCluster } from "./support/cluster.mjs";
import { HUB } from "./support/network.mjs";
import { SMALL, importSmallImage, run } from "./support/small.mjs";

const cluster = await openCluster({ size: 1, flags: ["--lease", "8s"] });
const { postgres } = cluster;
const [node] = cluster.nodes;
const base = postgres.url.replace("sslmode=disable", "");

async function certify(name, commonName, ...options) {
  const [cert, key] = ["crt", "key"].map((extension) => join(cluster.home, `${name}.${extension}`));
  const request = "openssl req -x509 -noenc -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(" ");
  await succeed([...request, "-subj", `/CN=${commonName}`, "-out", cert, "-keyout", key, ...options]);
  return { cert, key };
}

const [authority, stranger] = [
  await certify("authority", "authority"),
  await certify("stranger", "stranger"),
];
const SIGNED = ["-CA", authority.cert, "-CAkey", authority.key, "-addext", "basicConstraints=CA:FALSE"];
const [OURS, THEIRS] = [authority, stranger].map(({ cert }) => `sslrootcert=${cert}`);
const proper = await certify("proper", "database", ...SIGNED, "-addext", `subjectAltName=IP:${HUB}`);

const serveWith = ({ cert, key }, files, rule) =>
  postgres.useTls({ ssl_cert_file: cert, ssl_key_file: key, ...files }, rule);

/** With no `refusal` the node must get in. `down` joins the cluster as `serve` does, and then ends. */
async function assertOutcome(query, refusal) {
  postgres.url = base + query;
  const { status, stderr } = await node.attempt("down");
  assert.equal(status, refusal ? 1 : 0, `${query}: ${stderr}`);
  if (refusal) assert.match(stderr, refusal);
  assert.doesNotMatch(stderr, /for-tests/);
}

async function assertAsLibpq(cases) {
  for (const [query, refusal] of cases) {
    await assertOutcome(query, refusal);
    const { status, stderr } = await execute(["psql", "-Xc", "SELECT", base + query]);
    assert.equal(status === 0, !refusal, `libpq, ${query}: ${stderr}`);
  }
}

test("a server without TLS is used only by the modes that allow that", async () => {
  await cluster.start();
  await assertAsLibpq([["sslmode=allow"], ["sslmode=prefer"], ["sslmode=require", /does not support TLS/]]);
});

test("each sslmode checks what libpq's does", async () => {
  await serveWith(proper);
  await assertAsLibpq([
    ["sslmode=disable", /no encryption/],
    ["sslmode=allow"],
    ["sslmode=prefer"],
    ["sslmode=require"],
    [`sslmode=require&${THEIRS}`, /UnknownIssuer/],
    ["sslmode=verify-ca", /needs sslrootcert/],
    [`sslmode=verify-full&${OURS}`],
    [`sslmode=verify-full&${THEIRS}`, /UnknownIssuer/],
    ["sslmode=verify-full&sslrootcert=/missing", /could not read sslrootcert \/missing/],
    ["sslmode=verify", /sslmode is one of/],
  ]);
});

test("with no sslmode the certificate and its name are checked, where libpq checks neither", async () => {
  await assertOutcome("", /UnknownIssuer/);
  await assertOutcome("sslrootcert=system", /UnknownIssuer/);
  await assertOutcome("sslmode=require&sslrootcert=system", /needs sslmode=verify-full/);
  await assertOutcome(OURS);
  await serveWith(await certify("misnamed", HUB, ...SIGNED, "-addext", "subjectAltName=IP:192.0.2.1"));
  await assertOutcome(OURS, /not valid for name/);
  await assertAsLibpq([[`sslmode=verify-ca&${OURS}`], [`sslmode=verify-full&${OURS}`, /not valid for name/]]);
});

test("a certificate can be its own root, and have only a common name", async () => {
  const own = await certify("own", HUB);
  await serveWith(own);
  await assertAsLibpq([
    [`sslmode=verify-full&sslrootcert=${own.cert}`],
    [`sslmode=verify-ca&${OURS}`, /invalid peer certificate/],
  ]);
});

test("a node can log in with a certificate", async () => {
  const { cert, key } = await certify("client", "forkyard", ...SIGNED);
  await serveWith(proper, { ssl_ca_file: authority.cert }, "hostssl all all all cert");
  const checked = `sslmode=verify-full&${OURS}`;
  await assertAsLibpq([[`${checked}&sslcert=${cert}&sslkey=${key}`], [checked, /client certificate/]]);
});

test("sandboxes do not trust the database's root, and a running node logs a certificate that goes bad", async () => {
  await serveWith(proper);
  postgres.url = base + OURS;
  await cluster.start();
  await importSmallImage(cluster);
  const { session } = await apiOf(node).create(SMALL);
  const trusted = await run(node, session, 'cat "$SSL_CERT_FILE" "$NODE_EXTRA_CA_CERTS"');
  assert.match(trusted, /BEGIN CERTIFICATE/);
  assert.ok(!trusted.includes(fs.readFileSync(authority.cert, "utf8").split("\n")[1]));

  await serveWith(stranger);
  await until("the cause", () => /lease was not renewed: .*invalid peer certificate/.test(node.log));
  assert.equal(await node.ended(), 1);
});
