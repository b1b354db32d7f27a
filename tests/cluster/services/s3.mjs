/** SeaweedFS as an S3 server that checks signatures. Start it in a network namespace of your own. */

import { execFile } from "node:child_process";
import fs from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";

import { Daemon } from "./daemon.mjs";

export const S3_PORT = 8333;

const WEED = join(import.meta.dirname, "../../../target/tools/seaweedfs/bin/weed");
const [BUCKET, PREFIX] = ["sandboxes", "forkyard"];

export class S3 {
  bucket = `s3://${BUCKET}/${PREFIX}`;
  env = { AWS_ACCESS_KEY_ID: "forkyard", AWS_SECRET_ACCESS_KEY: "for-tests", AWS_REGION: "us-east-1" };
  #directory;
  #daemon;

  /**
   * @param {string} directory Not beneath /tmp.
   * @param {string} address
   */
  constructor(directory, address) {
    if (!fs.existsSync(WEED)) throw new Error("SeaweedFS is missing; run make test-cluster or make bench");
    this.#directory = directory;
    this.endpoint = `http://${address}:${S3_PORT}`;
    const command = [
      // It has sockets at fixed paths in /tmp, through which it would find another run's server.
      ...["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs /tmp && exec "$@"', "sh"],
      ...["env", ...Object.entries(this.env).map((pair) => pair.join("=")), WEED, "server", "-s3"],
      ...[`-dir=${directory}`, "-ip=127.0.0.1", `-s3.ip.bind=${address}`, `-s3.port=${S3_PORT}`],
      ...["-master.telemetry=false", "-master.volumeSizeLimitMB=1024"],
      ...["-volume.max=64", "-volume.minFreeSpace=0", "-s3.port.iceberg=0"],
    ];
    // Its first write makes the bucket.
    this.#daemon = new Daemon(command, join(directory, "log"), () =>
      this.write("../probe", "a".repeat(9999)),
    );
  }

  start() {
    fs.mkdirSync(this.#directory, { recursive: true });
    // With the log of its last election, a lone master waits 20 s for others.
    fs.rmSync(join(this.#directory, "m9333"), { recursive: true, force: true });
    return this.#daemon.start();
  }

  crash() {
    return this.#daemon.stop("SIGKILL");
  }

  /**
   * @param {string} key Beneath the cluster's prefix.
   * @param {string} content
   */
  async write(key, content) {
    await this.#request(`${PREFIX}/${key}`, "--request", "PUT", "--data-raw", content);
  }

  /** @param {string} key Beneath the cluster's prefix. */
  read(key) {
    return this.#request(`${PREFIX}/${key}`);
  }

  /**
   * @param {string} from A layer's id.
   * @param {string} to
   */
  async copy(from, to) {
    const source = `x-amz-copy-source: /${BUCKET}/${PREFIX}/layers/${from}`;
    await this.#request(`${PREFIX}/layers/${to}`, "--request", "PUT", "--header", source);
  }

  /** The sizes of the cluster's layers, by id. Saved memory is `ID.memory`. */
  async layers() {
    const listing = await this.#request(`?list-type=2&prefix=${PREFIX}%2Flayers%2F`);
    if (listing.includes("<IsTruncated>true")) throw new Error("there is more than a page of layers");
    const objects = listing.matchAll(/<Key>[^<]*\/([\w.]+)<\/Key>.*?<Size>(\d+)</gs);
    return new Map([...objects].map(([, id, size]) => [id, Number(size)]));
  }

  /**
   * @param {string} path
   * @param {string[]} options
   */
  async #request(path, ...options) {
    const { AWS_ACCESS_KEY_ID: id, AWS_SECRET_ACCESS_KEY: secret, AWS_REGION: region } = this.env;
    const { stdout } = await promisify(execFile)("curl", [
      ...["--silent", "--fail-with-body", "--max-time", "20", "--noproxy", "*", ...options],
      ...["--aws-sigv4", `aws:amz:${region}:s3`, "--user", `${id}:${secret}`],
      ...["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"],
      ...["--header", "content-type: application/octet-stream"],
      new URL(path, `${this.endpoint}/${BUCKET}/`).href,
    ]);
    return stdout;
  }
}
