// A private authority, which this process and its children trust, and certificates from it.

import fs from "node:fs";
import { join } from "node:path";
import tls from "node:tls";

import { E2E_ROOT, succeed } from "../support/programs.mjs";

const directory = fs.mkdtempSync(join(E2E_ROOT, "certificates-"));

async function make(name, ...options) {
  const [cert, key] = ["crt", "key"].map((extension) => join(directory, `${name}.${extension}`));
  const request = "openssl req -x509 -noenc -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256".split(" ");
  await succeed([...request, "-subj", `/CN=${name}`, "-out", cert, "-keyout", key, ...options]);
  return { cert, key };
}

const authority = await make("authority");
tls.setDefaultCACertificates([fs.readFileSync(authority.cert, "utf8")]);
process.env.SSL_CERT_FILE = authority.cert;

/** Gives the paths `{cert, key}`, which only root can read. `names` are such as `DNS:*.example.test`. */
export function issue(name, ...names) {
  const extensions = ["basicConstraints=critical,CA:FALSE", `subjectAltName=${names}`];
  const options = extensions.flatMap((extension) => ["-addext", extension]);
  return make(name, "-CA", authority.cert, "-CAkey", authority.key, ...options);
}
