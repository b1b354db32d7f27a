// A registry as plain files behind a test's own listener, so that it can stall, redirect or lie.

import { once } from "node:events";
import http from "node:http";

import { imageEntries, sha256, tar } from "./archives.mjs";

/** The flags with which a server may pull from `listen`'s default address. */
export const OPEN_LOOPBACK = ["--egress-allow", "127.0.0.1/32"];

/** Serves on a free port until the process ends. Gives `ADDRESS:PORT`. */
export async function listen(listener, address = "127.0.0.1") {
  const server = http.createServer(listener).on("connection", (socket) => socket.unref());
  await once(server.listen(0, address).unref(), "listening");
  return `${address}:${server.address().port}`;
}

/**
 * An image with these layers, by default one whose `/note` holds its name. Gives `{files, digest, manifest,
 * layer}`: what to serve at each path, and the paths of the manifest and of the last layer.
 */
export function servedImage(name, layers = [tar([{ name: "note", content: name }])]) {
  const [, , { content }, ...blobs] = imageEntries(layers);
  const blobPath = (bytes) => `/v2/${name}/blobs/sha256:${sha256(bytes)}`;
  const [digest, manifest] = [`sha256:${sha256(content)}`, `/v2/${name}/manifests/latest`];
  const files = new Map([
    [manifest, content],
    [`/v2/${name}/manifests/${digest}`, content],
    ...blobs.map((blob) => [blobPath(blob.content), blob.content]),
  ]);
  return { files, digest, manifest, layer: blobPath(layers.at(-1)) };
}

/** A listener for `files`. A function among them answers for itself. */
export function serving(files) {
  return (request, response) => {
    const file = files.get(request.url.split("?")[0]);
    if (typeof file === "function") return file(request, response);
    response.writeHead(file === undefined ? 404 : 200).end(file);
  };
}
