"""The SDK's further users in one sandbox."""

import subprocess

import pytest
from vercel import sandbox as sdk

from support import shell, unique


async def test_users_are_created_and_run_commands(runner):
    user = await runner.create_user(unique("user"))
    assert (
        await shell(user, "echo $(id -un) $PWD; cat", input="typed")
        == f"{user.username} {user.home_dir}\ntyped"
    )
    assert await shell(runner.as_user("root"), "id -u") == "0"
    with pytest.raises(sdk.SandboxUserAlreadyExistsError):
        await runner.create_user(user.username)


async def test_users_own_their_files_and_cannot_read_each_others(shared):
    owner, other = [await shared.create_user(unique("user")) for _ in range(2)]
    await owner.fs.mkdir("notes")
    await owner.fs.write_bytes("notes/own", b"\0\xff")
    assert await owner.fs.read_bytes("notes/own") == b"\0\xff"
    assert [entry.path for entry in await owner.fs.listdir("notes")] == ["own"]
    assert await shell(owner, "stat -c %U notes/own") == owner.username
    with pytest.raises(sdk.SandboxFilesystemError):
        await other.fs.read_bytes(f"{owner.home_dir}/notes/own")
    assert (await other.run_process("sudo", ["-n", "true"], capture_output=True)).returncode == 1


async def test_users_commands_take_signals(shared):
    user = await shared.create_user(unique("user"))
    script = "trap 'exit 7' TERM; echo ready; read -r _"
    process = await user.create_process("bash", ["-c", script], stdin=subprocess.PIPE)
    assert await process.stdout.readline() == "ready\n"
    await process.terminate()
    assert await process.wait() == 7
