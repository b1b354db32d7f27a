"""The SDK's `fs`."""

import random

import pytest
from vercel import sandbox as sdk

from support import shell


async def test_fs_writes_and_reads(runner):
    content = random.Random(1).randbytes(1 << 20)
    await runner.fs.write_bytes("new/directory/noise", content, mode=0o600)
    await runner.fs.write_text("é" * 100, "héllo", cwd="/tmp")
    assert await runner.fs.read_bytes("noise", cwd="new/directory") == content
    assert await runner.fs.read_text("/tmp/" + "é" * 100) == "héllo"
    assert await shell(runner, "stat -c '%U %a' new/directory/noise") == "ubuntu 600"
    with pytest.raises(sdk.SandboxPathNotFoundError):
        await runner.fs.read_bytes("missing")


async def test_fs_has_the_default_users_rights(shared):
    with pytest.raises(sdk.SandboxFilesystemWriteError):
        await shared.fs.write_text("/etc/passwd", "")


async def test_fs_writes_a_batch(shared):
    async with shared.fs.batch(cwd="/tmp") as batch:
        batch.write_text("run", "#!/bin/sh\ncat /tmp/word", mode=0o755)
        batch.write_bytes("word", b"both")
    assert await shell(shared, "/tmp/run") == "both"


async def test_fs_makes_lists_renames_and_removes(shared):
    fs = shared.fs
    await fs.mkdir("tree/inner")
    await fs.write_text("tree/old", "")
    await fs.rename("tree/old", "tree/two\nlines")
    entries = sorted((entry.path, entry.kind) for entry in await fs.listdir("tree"))
    assert entries == [("inner", "directory"), ("two\nlines", "file")]
    assert (await fs.is_dir("tree/inner"), await fs.is_file("tree/inner")) == (True, False)
    with pytest.raises(sdk.SandboxError):
        await fs.mkdir("tree/no/parent", recursive=False)
    with pytest.raises(sdk.SandboxFilesystemCommandError):
        await fs.remove("tree")
    await fs.remove("tree", recursive=True)
    assert not await fs.exists("tree")


@pytest.mark.parametrize(
    ("kind", "lines"),
    [("", ["é\n", "two\n", "three"]), ("b", [b"\0\xff\n", b"two\n", b"three"])],
    ids=["text", "binary"],
)
async def test_fs_opens_streams(shared, kind, lines):
    async with shared.fs.open("lines", "w" + kind) as writer:
        assert (writer.readable(), writer.writable(), writer.seekable()) == (False, True, False)
        await writer.write(lines[0])
        await writer.flush()
        await writer.writelines(lines[1:])
        await writer.aclose()
    async with shared.fs.open("lines", "r" + kind) as reader:
        assert (reader.readable(), reader.writable(), reader.seekable()) == (True, False, False)
        assert [await reader.readline(), await reader.read(4), await reader.read()] == lines
        await reader.aclose()


async def test_fs_streams_a_file_of_known_size(shared):
    async with shared.fs.open("sized", "wb", size=5) as writer:
        await writer.write(b"whole")
    buffer = bytearray(5)
    async with shared.fs.open("sized", "rb") as reader:
        assert (await reader.readinto(buffer), buffer) == (5, b"whole")


async def test_fs_keeps_the_old_file_when_an_upload_is_cut_short(shared):
    await shared.fs.write_text("cut", "old")
    with pytest.raises(sdk.SandboxUploadSizeMismatchError):
        async with shared.fs.open("cut", "wb", size=2 << 20) as writer:
            await writer.write(random.Random(1).randbytes(1 << 20))
    assert await shared.fs.read_text("cut") == "old"
