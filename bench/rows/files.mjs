/** Everyday work on files, in a sandbox and with the same programs on the host. */

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";

import { shared } from "../bench.mjs";
import { compare, timed } from "../measure.mjs";
import { PROGRAMS, VITE_APP } from "../paths.mjs";
import { WORKSPACE, onHost } from "../peers/host.mjs";
import { unpackedImage } from "../peers/image.mjs";
import { quote } from "../peers/shell.mjs";
import { count } from "../report/format.mjs";

/** @import { Bench } from "../bench.mjs" */

const ARCHIVE = "files.tar.gz";
const WRITE_PROJECT = fs.readFileSync(join(PROGRAMS, "write-project.cjs"), "utf8");
/** Prints the microseconds that the script in `$1` takes. */
const STOPWATCH = `cd ${WORKSPACE}; start=$EPOCHREALTIME; eval "$1"; end=$EPOCHREALTIME
  echo $((\${end/./} - \${start/./}))`;

/** Real files, and only regular ones, as an SDK sends: the image's first that are under 64 KiB. */
const archive = shared(async (bench) => {
  const { root } = await unpackedImage(bench);
  const path = join(bench.scratch, ARCHIVE);
  const list = `find opt usr -type f -size -65k -perm -444 | sort | sed -n 1,${bench.sizes.archiveFiles}p`;
  const pack = ["tar", "--create", "--gzip", "--hard-dereference", "--verbatim-files-from", "--files-from=-"];
  await bench.shell.run(`(cd ${quote([root])} && ${list} | ${quote([...pack, "--file", path])})`);
  fs.chmodSync(path, 0o644);
  return fs.readFileSync(path);
});

/** Runs a script on either side, each of which has the archive, and gives its milliseconds. */
const sides = shared(async (bench) => {
  const { forkyard, shell, scratch } = bench;
  const [host, sandbox] = [await onHost(bench), await forkyard.create()];
  await archive(bench);
  const parcel = join(scratch, "parcel.tar.gz");
  await shell.run(["tar", "--create", "--gzip", "--file", parcel, "--directory", scratch, ARCHIVE]);
  await forkyard.upload(sandbox, fs.readFileSync(parcel), WORKSPACE);

  const timing = (/** @type {string} */ script) => ["bash", "-ec", STOPWATCH, "bash", script];
  /** @type {Record<"ours" | "theirs", (script: string) => Promise<number>>} */
  const run = {
    ours: async (script) => Number(await forkyard.run(sandbox, timing(script))) / 1000,
    theirs: async (script) => Number(await shell.output(host(timing(script)))) / 1000,
  };
  return { sandbox, ...run };
});

/** Nothing is deleted between rounds, since a file system is slower to reuse what it has just freed. */
let directories = 0;
const newDirectory = () => `round-${directories++}`;
const unpack = (/** @type {string} */ into) => `mkdir ${into}; tar xzf ${ARCHIVE} -C ${into}`;

/** @type {import("../rows.mjs").Group} */
export const fileRows = {
  async upload(bench) {
    const { forkyard, sizes } = bench;
    const [{ sandbox, theirs }, bytes] = [await sides(bench), await archive(bench)];
    const times = await compare(sizes, {
      rounds: 5,
      async ours() {
        const directory = `${WORKSPACE}/${newDirectory()}`;
        await forkyard.run(sandbox, ["mkdir", directory]);
        const elapsed = await timed(() => forkyard.upload(sandbox, bytes, directory));
        const found = await forkyard.run(sandbox, ["find", directory, "-type", "f", "-printf", "."]);
        assert.equal(found.length, sizes.archiveFiles);
        await bench.flush();
        return elapsed;
      },
      theirs: () => theirs(unpack(newDirectory())).finally(() => bench.flush()),
    });
    const work = `Upload ${count(sizes.archiveFiles)} files`;
    return [{ work, peer: "`tar xz` on the host", target: 1 / 1.5, ...times }];
  },

  async unpack(bench) {
    const work = `Unpack ${count(bench.sizes.archiveFiles)} files`;
    return inside(bench, { work, rounds: 5, script: () => unpack(newDirectory()) });
  },

  async "npm-install"(bench) {
    const { forkyard, shell, scratch } = bench;
    const [{ sandbox }, parcel] = [await sides(bench), join(scratch, "app.tar.gz")];
    await shell.run(["cp", "--recursive", VITE_APP, join(scratch, "app")]);
    await shell.run(["chown", "--recursive", `--reference=${scratch}`, join(scratch, "app")]);
    await shell.run(
      `(cd ${quote([scratch])} && find app -type f | tar --create --gzip --file ${quote([parcel])} --files-from=-)`,
    );
    await forkyard.upload(sandbox, fs.readFileSync(parcel), WORKSPACE);
    const install = (
      /** @type {string} */ into,
    ) => `mkdir ${into}; cp app/{package*.json,.npmrc} ${into}; cd ${into}
      npm install --offline --cache ../app/cache --no-audit --no-fund >/dev/null; test -x node_modules/.bin/vite`;
    return inside(bench, {
      work: "`npm install --offline` of a Vite app",
      rounds: 5,
      script: () => install(newDirectory()),
    });
  },

  async compile(bench) {
    const { sourceFiles } = bench.sizes;
    return inside(bench, {
      work: `Compile and link ${sourceFiles} C files`,
      rounds: 5,
      target: 1 / 1.1,
      setUp: quote(["node", "--eval", WRITE_PROJECT, "project", `${sourceFiles}`]),
      script: () => "make --silent --always-make --jobs 2 --directory project",
    });
  },

  async "git-status"(bench) {
    return inside(bench, {
      work: `\`git status\` of ${count(bench.sizes.archiveFiles)} files`,
      rounds: 30,
      setUp: `${unpack("repository")}; cd repository; git init --quiet; git add --all --force
        git -c user.name=bench -c user.email=bench@example.com -c gc.auto=0 commit --quiet --message files`,
      script: () => 'cd repository; changes=$(git status --porcelain); test -z "$changes"',
    });
  },
};

/**
 * @param {Bench} bench
 * @param {{ work: string, rounds: number, target?: number, setUp?: string, script: () => string }} job
 */
async function inside(bench, { work, rounds, target = 1 / 1.2, setUp = ":", script }) {
  const { ours, theirs } = await sides(bench);
  for (const side of [ours, theirs]) await side(setUp);
  await bench.flush();
  const times = await compare(bench.sizes, {
    rounds,
    ours: () => ours(script()).finally(() => bench.flush()),
    theirs: () => theirs(script()).finally(() => bench.flush()),
  });
  return [{ work, peer: "the host", target, ...times }];
}
