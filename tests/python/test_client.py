"""Our client's calls for state, files and storage."""

import io
import os
import pickle
import socket
import tarfile
from pathlib import Path

import httpx2
import pytest
from vercel import sandbox as sdk

from forkyard import AsyncForkyard, ForkyardError
from support import shell, unique

TINY_IMAGE = Path(os.environ["E2E_TINY_IMAGE"])


async def joined(stream):
    return b"".join([chunk async for chunk in stream])


async def test_client_forks_once_by_count_and_by_names(client, sandbox):
    await sandbox.fs.write_text("note", "live")
    name = unique("one")
    options = {"live": True, "name": name, "settings": {"tags": {"try": "1"}}, "idempotency_key": name}
    one = await client.fork(sandbox, **options)
    assert (one["name"], one["tags"]) == (name, {"try": "1"})
    assert (await client.fork(sandbox, **options))["currentSessionId"] == one["currentSessionId"]

    counted = await client.fork_many(sandbox.name, 2, live=True)
    named = await client.fork_many(one, [f"{name}-b"], live=True)
    assert (len(counted), [fork["name"] for fork in named]) == (2, [f"{name}-b"])
    for record in [one, *counted, *named]:
        fork = await sdk.get_sandbox(name=record["name"])
        assert await fork.fs.read_text("note") == "live"
        await fork.destroy()


async def test_client_rolls_back_to_a_checkpoint(client, sandbox):
    await sandbox.fs.write_text("note", "before")
    checkpoint = await client.checkpoint(sandbox, expiration=0)
    assert (checkpoint["origin"], checkpoint.get("expiresAt")) == ("checkpoint", None)
    await sandbox.fs.write_text("note", "after")
    await client.rollback(sandbox, await sdk.get_snapshot(snapshot_id=checkpoint["id"]))
    assert await sandbox.fs.read_text("note") == "before"


async def test_client_holds_and_releases(client, sandbox):
    checkpoint = await client.checkpoint(sandbox)
    for subject in (checkpoint["id"], sandbox):
        assert (await client.hold(subject))["held"]
        assert "held" not in await client.release(subject)


async def test_client_builds_names_lists_and_deletes_templates(client):
    recipe = {"steps": [{"files": [{"path": "note", "content": "built"}]}, {"command": "true"}]}
    template = await client.build_template("base", recipe)
    assert (template.pop("built"), (await client.build_template("base", recipe))["built"]) == (True, False)
    assert await client.get_template("base") == template
    assert await client.read_file(await client.set_template("alias", template), "/vercel/note") == b"built"

    assert sorted(listed["name"] for listed in await client.list_templates()) == ["alias", "base"]
    for name in ("alias", "base"):
        await client.delete_template(name)
    assert await client.list_templates() == []


async def test_client_reads_a_command_after_its_session(client, sandbox):
    process = await sandbox.create_process("sh", ["-c", "yes é | head -n 100000; exit 3"])
    await process.wait()
    await sandbox.stop()
    record = await client.get_command(process)
    assert (record["exitCode"], record["endReason"]) == (3, "exit")
    assert await client.get_command((process.session_id, process.id)) == record
    assert "".join([line["data"] async for line in client.logs(record)]) == "é\n" * 100_000


async def test_client_reads_output_byte_for_byte(client, sandbox):
    process = await sandbox.create_process("printf", [r"a\377\0"])
    *chunks, end = [record async for record in client.output(process, offset=1, follow=True)]
    assert (b"".join(chunk["data"] for chunk in chunks), end["command"]["exitCode"]) == (b"\xff\0", 0)


async def test_client_explains_a_failure(client, sandbox):
    done = await sandbox.run_process("sleep", ["600"], kill_after=0.1)
    explanation = await client.explain(sandbox)
    assert (explanation["commandId"], explanation["cause"]) == (done.id, "command_timeout")
    for arguments in (False, True):
        bundle = await client.get_explanation_bundle(sandbox, command_id=done.id, arguments=arguments)
        assert ("'sleep'" in str(bundle)) == arguments


async def test_client_compares_lists_and_downloads_files(client, sandbox):
    directory, file = "/vercel/app", "/vercel/app/a & b"
    await sandbox.fs.write_text(file, "old\n")
    checkpoint = await client.checkpoint(sandbox)
    await shell(sandbox, "echo new > 'app/a & b'")

    [change] = (await client.diff(from_=checkpoint, to=sandbox, path=directory))["changes"]
    assert (change["path"], change["patch"].splitlines()[-2:]) == (file, ["-old", "+new"])
    [added] = (await client.diff(to=checkpoint["id"], path=file, patch=False))["changes"]
    assert (added["change"], added.get("patch")) == ("added", None)

    for subject, content in ((checkpoint, b"old\n"), (sandbox, b"new\n")):
        assert [entry["name"] for entry in (await client.list_files(subject, directory))["entries"]] == [
            "a & b"
        ]
        assert await joined(client.download_file(subject, file)) == content
        with tarfile.open(
            fileobj=io.BytesIO(await joined(client.download_archive(subject, directory)))
        ) as archive:
            assert [archive.extractfile(entry).read() for entry in archive if entry.isfile()] == [content]
    with pytest.raises(ForkyardError, match="missing"):
        await joined(client.download_file(sandbox, "/missing"))


async def test_client_imports_images_from_a_file_bytes_and_an_export(client):
    image = await client.import_image("tiny", TINY_IMAGE)
    assert (await client.import_image("tiny", TINY_IMAGE.read_bytes()))["digest"] == image["digest"]
    async with sdk.create_sandbox(image="tiny") as sandbox:
        await sandbox.fs.write_text("/note", "kept")
        copy = await client.import_image(unique("copy"), client.export_snapshot(await sandbox.snapshot()))
    assert copy in await client.list_images()
    async with sdk.create_sandbox(image=copy["name"]) as sandbox:
        assert await sandbox.fs.read_text("/note") == "kept"
    with pytest.raises(FileNotFoundError):
        await client.import_image("tiny", "/missing.tar")


async def test_client_pulls_names_and_removes_an_image_and_keeps_logins(client):
    login = await client.set_registry_login("secure.example", username="robot", password="secret")
    assert await client.list_registry_logins() == [login]
    assert await client.delete_registry_login("secure.example") == login

    image = await client.pull_image("secure.example/app")
    assert await client.list_pulls() == []
    alias = await client.alias_image("team/app:1", image["name"])
    assert await client.delete_pulled_image(image["name"]) == image
    async with sdk.create_sandbox(image="team/app:1") as sandbox:
        assert await sandbox.fs.read_text("/note") == "app"
    assert await client.delete_image("team/app:1") == alias


async def test_client_shows_and_shrinks_the_pool(client):
    before = await client.get_pool()
    assert 0 < (await client.shrink_pool())["disks"]["sizeBytes"] <= before["disks"]["sizeBytes"]


async def test_client_finds_nothing_set_aside(client):
    assert await client.list_set_aside_volumes() == []
    with pytest.raises(ForkyardError, match="has been set aside"):
        await client.delete_set_aside_volume("snap_none")


async def test_client_finds_no_nodes_on_a_single_server(client):
    assert await client.list_nodes() == []


async def test_client_reports_refusals(client):
    with pytest.raises(ForkyardError, match="missing") as raised:
        await client.checkpoint("missing")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.status, error.code) == (404, "not_found")
    with pytest.raises(TypeError, match="a sandbox or its name"):
        await client.hold(None)


@pytest.mark.parametrize("name", [".", "..", "../project", "?"])
async def test_client_keeps_a_name_from_reaching_another_route(client, name):
    with pytest.raises(ForkyardError, match="emplate"):
        await client.get_template(name)


async def test_client_reports_a_server_that_is_not_there():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        client = AsyncForkyard(url=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(httpx2.ConnectError):
            await client.get_project()
        await client.aclose()


async def test_client_reports_a_server_of_another_kind():
    async with AsyncForkyard(url="http://203.0.113.2") as client:
        with pytest.raises(ForkyardError, match="answered 404, but not as a Forkyard server does"):
            await client.get_project()
