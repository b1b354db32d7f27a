// An OIDC issuer on loopback, which signs tokens and counts how often its keys are fetched.

import { generateKeyPairSync, randomUUID, sign } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import test from "node:test";

const KEY_TYPES = { RS256: ["rsa", { modulusLength: 2048 }], ES256: ["ec", { namedCurve: "P-256" }] };

export function encodePart(value) {
  return Buffer.from(JSON.stringify(value)).toString("base64url");
}

export function newSigningKey(alg = "RS256") {
  return { alg, kid: randomUUID(), ...generateKeyPairSync(...KEY_TYPES[alg]) };
}

async function onLoopback(answer) {
  const listener = http.createServer(answer);
  await once(listener.listen(0, "127.0.0.1"), "listening");
  test.after(() => listener.close());
  return `http://127.0.0.1:${listener.address().port}`;
}

/** Starts an issuer for the length of the file. Its `keys` and `discovery` can be changed, and it can be `broken`. */
export async function startIssuer({ audience, alg, serve = onLoopback }) {
  const origin = await serve((request, response) => {
    const keys = issuer.keys.map(({ kid, publicKey }) => ({ ...publicKey.export({ format: "jwk" }), kid }));
    const document = {
      "/tenant/.well-known/openid-configuration": issuer.discovery,
      "/tenant/keys": { keys: [{ kty: "of a later standard", kid: 7 }, ...keys] },
    }[request.url];
    if (request.url === "/tenant/keys") issuer.fetches.push(performance.now());
    response.writeHead(issuer.broken || !document ? 503 : 200).end(JSON.stringify(document));
  });

  const url = `${origin}/tenant`;
  const issuer = {
    url,
    audience,
    keys: [newSigningKey(alg)],
    discovery: { issuer: url, jwks_uri: `${url}/keys` },
    broken: false,
    /** The time of each. */
    fetches: [],
    token(claims, { alg, kid, privateKey } = issuer.keys[0]) {
      const now = Math.floor(Date.now() / 1000);
      const standard = { iss: url, aud: audience, iat: now, nbf: now, exp: now + 3600 };
      const text = [
        { typ: "JWT", alg, kid },
        { ...standard, ...claims },
      ]
        .map(encodePart)
        .join(".");
      const signature = sign("sha256", Buffer.from(text), { key: privateKey, dsaEncoding: "ieee-p1363" });
      return `${text}.${signature.toString("base64url")}`;
    },
  };
  return issuer;
}
