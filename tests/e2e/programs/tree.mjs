// Runs in a sandbox. `walk ROOT...` prints every path's state as JSON; `edit ROOT SEED COUNT` changes a
// tree at random. Neither knows anything of layers, so a walk is what a diff is checked against.

import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import fs from "node:fs";

const [action, ...args] = process.argv.slice(2);

function pathsIn(path) {
  const children = fs.lstatSync(path).isDirectory() ? fs.readdirSync(path).sort() : [];
  return [path, ...children.flatMap((name) => pathsIn(`${path}/${name}`))];
}

function stateOf(path) {
  const status = fs.lstatSync(path);
  const entry = { type: "other", mode: status.mode & 0o7777, size: 0, uid: status.uid, gid: status.gid };
  if (status.isFile()) {
    const digest = createHash("sha256").update(fs.readFileSync(path)).digest("hex");
    return { entry: { ...entry, type: "file", size: status.size }, digest };
  }
  if (status.isSymbolicLink()) {
    return { entry: { ...entry, type: "symlink", size: status.size, target: fs.readlinkSync(path) } };
  }
  return { entry: status.isDirectory() ? { ...entry, type: "directory" } : entry };
}

function edit(root, seed, count) {
  let draws = 0;
  const pick = (items) =>
    items[createHash("sha256").update(`${seed} ${draws++}`).digest().readUInt32BE() % items.length];
  const original = pathsIn(root).slice(1);
  const existing = (test = () => true) => pick(pathsIn(root).filter((path) => test(fs.lstatSync(path))));
  const anything = () => pick(pathsIn(root).slice(1));
  const file = () => existing((status) => status.isFile());
  const directory = () => existing((status) => status.isDirectory());
  const linked = () => existing((status) => status.isFile() && status.nlink > 1);
  // Few names, so that edits collide with each other and with what was there.
  const place = () => pick([`${directory()}/${pick(["a", "b", "a.b", "dom"])}`, pick(original)]);
  const cleared = (path) => (fs.rmSync(path, { recursive: true, force: true }), path);
  const overwrite = (path) => fs.writeFileSync(path, pick(["x", "y"]), { flag: "r+" });
  const swap = (left, right) => {
    fs.renameSync(left, `${left}~`);
    fs.renameSync(right, left);
    fs.renameSync(`${left}~`, right);
  };
  const edits = [
    () => fs.writeFileSync(cleared(place()), pick(["", "one\n", "two\n"])),
    () => fs.mkdirSync(cleared(place())),
    () => fs.mkdirSync(`${place()}/a/b`, { recursive: true }),
    () => fs.symlinkSync(pick(["nowhere", "/no/where"]), cleared(place())),
    () => execFileSync("mkfifo", [cleared(place())], { stdio: "ignore" }),
    () => fs.linkSync(file(), place()),
    () => fs.linkSync(linked() ?? file(), `${directory()}/link`),
    () => cleared(anything()),
    () => fs.renameSync(anything(), place()),
    () => fs.renameSync(directory(), place()),
    () => swap(anything(), anything()),
    () => overwrite(file()),
    () => overwrite(linked()),
    () => fs.chmodSync(linked(), pick([0o600, 0o755])),
    () => fs.appendFileSync(file(), "more\n"),
    () => fs.truncateSync(file(), pick([0, 3, 5000])),
    () => fs.chmodSync(pick([file, directory])(), pick([0o644, 0o755, 0o4755])),
    () => fs.lchownSync(anything(), pick([0, 1000]), pick([0, 65535])),
    () => fs.lutimesSync(anything(), 1, 1),
  ];
  for (let done = 0, tried = 0; done < count && tried < 20 * count; tried++) {
    try {
      pick(edits)();
      done++;
    } catch {
      // Many a drawn edit is impossible, such as moving a directory into itself.
    }
  }
}

if (action === "edit") edit(args[0], args[1], Number(args[2]));
else console.log(JSON.stringify(args.flatMap(pathsIn).map((path) => [path, stateOf(path)])));
