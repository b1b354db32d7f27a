// Building tar and image archives byte by byte, so that a test can also build faulty ones.

import { createHash } from "node:crypto";

const BLOCK_BYTES = 512;
const TYPES = { file: "0", hardLink: "1", symlink: "2", device: "3", directory: "5", longName: "L" };

export function sha256(content) {
  return createHash("sha256").update(content).digest("hex");
}

function header({ name, type = "file", mode = 0o644, owner = 0, target = "" }, size) {
  const block = Buffer.alloc(BLOCK_BYTES);
  const octal = (value, offset, width) => block.write(value.toString(8).padStart(width - 1, "0"), offset);
  block.write(name, 0, 100);
  octal(mode, 100, 8);
  octal(owner, 108, 8);
  octal(owner, 116, 8);
  // In base 256, as GNU writes what is too large for octal.
  if (size < 2 ** 33) octal(size, 124, 12);
  else block.fill(0x80, 124, 125).writeUIntBE(size, 130, 6);
  octal(0, 136, 12);
  block.write(" ".repeat(8), 148);
  block.write(TYPES[type], 156);
  block.write(target, 157, 100);
  block.write("ustar\x0000", 257);
  octal(0, 329, 8);
  octal(0, 337, 8);
  const checksum = block.reduce((sum, byte) => sum + byte);
  block.write(`${checksum.toString(8).padStart(6, "0")}\0`, 148);
  return block;
}

/** A ustar archive of `{name, content, type, mode, owner, target}` entries. A `size` is declared instead of the real one. */
export function tar(entries) {
  const blocks = entries.flatMap((entry) => {
    const content = Buffer.from(entry.content ?? "");
    const padding = Buffer.alloc(-content.length & (BLOCK_BYTES - 1));
    return [header(entry, entry.size ?? content.length), content, padding];
  });
  return Buffer.concat([...blocks, Buffer.alloc(2 * BLOCK_BYTES)]);
}

/** The entries of an OCI archive with these uncompressed layers, which come last. */
export function imageEntries(layers, config = {}) {
  const blobs = [];
  const add = (kind, content) => {
    blobs.unshift({ name: `blobs/sha256/${sha256(content)}`, content });
    const mediaType = `application/vnd.oci.image.${kind}`;
    return { mediaType, digest: `sha256:${sha256(content)}`, size: Buffer.byteLength(content) };
  };
  const descriptors = layers.map((layer) => add("layer.v1.tar", layer));
  const rootfs = { type: "layers", diff_ids: descriptors.map(({ digest }) => digest) };
  const architecture = process.arch === "x64" ? "amd64" : process.arch;
  const configuration = add("config.v1+json", JSON.stringify({ architecture, os: "linux", config, rootfs }));
  const manifest = JSON.stringify({ schemaVersion: 2, config: configuration, layers: descriptors });
  const index = JSON.stringify({ schemaVersion: 2, manifests: [add("manifest.v1+json", manifest)] });
  return [
    { name: "oci-layout", content: '{"imageLayoutVersion":"1.0.0"}' },
    { name: "index.json", content: index },
    ...blobs,
  ];
}
