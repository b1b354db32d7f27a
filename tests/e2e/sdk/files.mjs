// Files, through any version of the SDK.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { readFile } from "node:fs/promises";
import { buffer } from "node:stream/consumers";

import { assertFields } from "./surface.mjs";

export function testFiles({ test, server, runners, sandbox }) {
  test("files", async () => {
    for (const runner of await runners()) {
      const directory = randomBytes(4).toString("hex");
      const file = { path: `${directory}/a é.bin` };
      const content = randomBytes(100_000);
      await runner.mkDir(directory);
      await runner.writeFiles([{ ...file, content, mode: 0o750 }]);
      const stat = await runner.runCommand("sh", ["-c", 'test -O "$0" && stat -c %a "$0"', file.path]);
      assert.equal(await stat.stdout(), "750\n");

      assert.deepEqual(await runner.readFileToBuffer(file), content);
      assert.deepEqual(await buffer(await runner.readFile(file)), content);
      const copy = await runner.downloadFile(file, { ...file, cwd: server.home }, { mkdirRecursive: true });
      assert.deepEqual(await readFile(copy), content);
      assert.equal(await runner.readFile({ path: "missing" }), null);
    }
  });

  test("sandbox.fs", async () => {
    const { fs } = await sandbox();
    const root = await fs.mkdtemp("/tmp/tree-");
    const [file, link, directory] = [`${root}/file`, `${root}/link`, `${root}/a/b`];
    await fs.mkdir(directory, { recursive: true });
    await fs.writeFile(file, "one ");
    await fs.appendFile(file, "two three");
    await fs.truncate(file, 7);
    await fs.chmod(file, 0o640);
    await fs.chown(file, 1000, 1000);
    await fs.symlink("file", link);

    assert.equal(await fs.readFile(link, "utf8"), "one two");
    assert.deepEqual([await fs.readlink(link), await fs.realpath(link)], ["file", file]);
    assertFields(await fs.stat(link), { size: 7, mode: 0o100640, uid: 1000, gid: 1000 });
    assert.ok((await fs.lstat(link)).isSymbolicLink());
    const entries = await fs.readdir(root, { withFileTypes: true });
    assert.deepEqual(entries.map((entry) => [entry.name, entry.isDirectory()]).sort(), [
      ["a", true],
      ["file", false],
      ["link", false],
    ]);

    await fs.copyFile(file, `${root}/copy`);
    await fs.rename(`${root}/copy`, `${directory}/moved`);
    await fs.access(`${directory}/moved`);
    await assert.rejects(fs.rmdir(directory), { code: "ENOTEMPTY" });
    await assert.rejects(fs.mkdir(directory), (error) => /File exists/.test(error.json.error.message));
    await fs.unlink(`${directory}/moved`);
    await fs.rmdir(directory);
    assert.deepEqual(await fs.readdir(`${root}/a`), []);
    await fs.rm(root, { recursive: true });
    assert.equal(await fs.exists(root), false);
    for (const call of ["stat", "readFile", "readdir", "unlink", "access"]) {
      await assert.rejects(fs[call](root), { code: "ENOENT" });
    }
  });
}
