// Users and groups, through SDK 2 and later.

import assert from "node:assert/strict";

export function testUsers({ test, major, sdk, sandbox: shared }) {
  if (major < 2) return;
  test("users and groups", async () => {
    const sandbox = await shared();
    const username = major < 3 ? "vercel-sandbox" : "ubuntu";
    assert.deepEqual(await sandbox.getDefaultUser(), { username, group: username });
    const [writer, reader] = [await sandbox.createUser("writer"), await sandbox.createUser("reader")];
    await assert.rejects(sandbox.createUser("writer"), sdk.SandboxUserAlreadyExistsError);
    assert.equal(await (await sandbox.asUser("root").runCommand("whoami")).stdout(), "root\n");
    assert.equal((await reader.runCommand("sudo", ["-n", "true"])).exitCode, 1);

    await writer.writeFiles([{ path: "private", content: "mine" }]);
    await assert.rejects(reader.readFile({ path: `${writer.homeDir}/private` }), /Permission denied/);

    const { sharedDir } = await sandbox.createGroup("team");
    const note = { path: `${sharedDir}/note` };
    await sandbox.addUserToGroup("writer", "team");
    await reader.addToGroup("team");
    await writer.runCommand("sh", ["-c", `echo ours > ${note.path}`]);
    assert.equal(String(await reader.readFileToBuffer(note)), "ours\n");

    await sandbox.removeUserFromGroup("writer", "team");
    await reader.removeFromGroup("team");
    for (const user of [writer, reader]) await assert.rejects(user.readFile(note), /Permission denied/);
  });
}
