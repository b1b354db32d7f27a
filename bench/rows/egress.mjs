/** Downloads through the gateway, beside the same client outside any sandbox. */

import { readFileSync } from "node:fs";
import { join } from "node:path";

import { shared } from "../bench.mjs";
import { compare } from "../measure.mjs";
import { PROGRAMS } from "../paths.mjs";
import { HOST, RAW_PORT, startUpstream } from "../upstream.mjs";

const DOWNLOAD = readFileSync(join(PROGRAMS, "download.cjs"), "utf8");
const INJECTING = [{ transform: [{ headers: { authorization: "injected" } }] }];

const upstream = shared(({ work, sizes }) => startUpstream(work, sizes.downloadBytes));

/** @type {import("../rows.mjs").Group} */
export const egressRows = {
  passthrough: download("with no cipher", { kind: "raw", port: RAW_PORT, rounds: 7, target: 0.7 }),
  https: download("by HTTPS", { kind: "https", port: 443, rounds: 3 }),
  intercepted: download("with an injected header", { kind: "https", port: 443, rounds: 3, rules: INJECTING }),
};

/**
 * @param {string} how
 * @param {{ kind: string, port: number, rounds: number, rules?: object[], target?: number }} options
 * @returns {import("../rows.mjs").Row}
 */
function download(how, { kind, port, rounds, rules = [], target }) {
  return async (bench) => {
    const { forkyard, shell, sizes } = bench;
    const bytes = sizes.downloadBytes;
    await upstream(bench);
    const authority = readFileSync(join(bench.work, "authority.pem"), "utf8");
    const sandbox = await forkyard.create({ networkPolicy: { allow: { [HOST]: rules } } });
    const args = ["--eval", DOWNLOAD, kind, HOST, `${port}`, `${bytes}`, authority];
    const times = await compare(sizes, {
      rounds,
      ours: async () => Number(await forkyard.run(sandbox, ["node", ...args])),
      theirs: async () => Number(await shell.output([process.execPath, ...args])),
    });
    return [{ work: `Download ${bytes >> 20} MiB ${how}`, peer: "direct", target, bytes, ...times }];
  };
}
