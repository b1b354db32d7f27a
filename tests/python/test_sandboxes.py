"""The SDK's sandboxes and sessions."""

import os
from datetime import timedelta

from vercel import sandbox as sdk

from support import refused, shell, unique


async def test_create_applies_settings(api):
    settings = {
        "name": unique("made"),
        "execution_time_limit": timedelta(minutes=10),
        "tags": {"team": "a:b"},
        "region": "sfo1",
        "persistent": False,
    }
    resources = sdk.SandboxResources(vcpus=1)
    async with api.create_sandbox(**settings, resources=resources, env={"WORD": "é"}):
        found = await api.get_sandbox(name=settings["name"], include_system_routes=True)
        assert {name: getattr(found, name) for name in settings} == settings
        assert (found.status, found.vcpus, found.memory) == (sdk.SandboxStatus.RUNNING, 1, 2048)
        assert await shell(found, "echo $USER $PWD $WORD $(nproc)") == "ubuntu /vercel é 1"
    with refused(404, "not_found"):
        await api.get_sandbox(name=settings["name"])


async def test_create_from_a_legacy_runtimes_image():
    async with sdk.create_sandbox(image="vercel/sandbox/python:al-3.13.1") as sandbox:
        assert await shell(sandbox, "python3 -c 'import sys; print(sys.version_info[:2])'") == "(3, 13)"


async def test_create_from_git_and_from_a_tarball():
    git = sdk.GitSource(url="http://git.example/app.git", revision="main", depth=1)
    async with sdk.create_sandbox(source=git) as sandbox:
        assert await sandbox.fs.read_text("app/note") == "committed\n"
    async with sdk.create_sandbox(source=sdk.TarballSource(url="http://files.example/app.tgz")) as sandbox:
        assert await sandbox.fs.read_text("note") == "committed\n"


async def test_create_is_refused_for_a_taken_name_or_a_hosted_network(shared):
    with refused(400, "bad_request"):
        await sdk.create_sandbox(name=shared.name)
    with refused(400, "not_supported"):
        await sdk.create_sandbox(network_id="private")


async def test_get_or_create(api):
    first, created = await api.get_or_create_sandbox(name=unique("once"))
    again, created_again = await api.get_or_create_sandbox(name=first.name)
    assert (created, created_again, again.current_session_id) == (True, False, first.current_session_id)
    await again.destroy(delete_orphan_snapshots=True)


async def test_stop_resume_and_fork_keep_files(api, sandbox):
    await sandbox.fs.write_text("note", "kept")
    first = sandbox.current_session_id
    assert (await sandbox.stop()).current_session.status == sdk.SandboxStatus.STOPPED
    async with api.fork_sandbox(source_sandbox=sandbox.name, tags={"try": "1"}) as fork:
        assert (await fork.fs.read_text("note"), fork.tags) == ("kept", {"try": "1"})
    resumed = await api.resume_sandbox(name=sandbox.name)
    assert await resumed.fs.read_text("note") == "kept"

    sessions = [session.id async for session in api.query_sessions(name=sandbox.name, page_size=1)]
    assert sessions == [resumed.current_session_id, first]
    assert [session.id for session in await resumed.list_sessions(sort_order="asc")] == sessions[::-1]


async def test_a_command_resumes_a_stopped_sandbox_but_not_a_stopped_session(sandbox):
    session = await sandbox.session()
    await shell(session, "echo kept > note")
    await session.stop()
    assert (await session.refresh()).status == sdk.SandboxStatus.STOPPED
    with refused(410, "sandbox_stopped"):
        await session.run_process("true")
    assert await shell(sandbox, "cat note") == "kept"
    assert sandbox.current_session_id != session.id


async def test_live_fork_by_a_private_parameter(sandbox):
    await sandbox.fs.write_text("note", "live")
    async with sdk.fork_sandbox(source_sandbox=sandbox.name, __live=True) as fork:
        assert await fork.fs.read_text("note") == "live"


async def test_update(sandbox):
    retention = sdk.SnapshotRetention(count=2, expiration=timedelta(days=2))
    await sandbox.update(tags={"stage": "two"}, env={"WORD": "new"}, snapshot_retention=retention)
    assert (sandbox.tags, sandbox.snapshot_retention.count) == ({"stage": "two"}, 2)
    assert (await sandbox.update(snapshot_retention=None)).snapshot_retention is None
    await sandbox.stop()
    assert await shell(sandbox, "echo $WORD") == "new"


async def test_extend_the_time_limit(sandbox):
    session = await sandbox.extend_execution_time_limit(timedelta(minutes=1))
    assert (await session.extend_execution_time_limit(60)).execution_time_limit == timedelta(minutes=7)
    with refused(400, "sandbox_timeout_invalid"):
        await sandbox.extend_execution_time_limit(timedelta(days=5))


async def test_list_with_filters_orders_and_pages(api):
    word = unique("listed")
    made = [await api.create_sandbox(name=f"{word}-{letter}", tags={"set": word}) for letter in "ba"]
    tag = sdk.TagFilter(key="set", value=word)

    async def names(query):
        found = [sandbox.name async for sandbox in api.query_sandboxes(query=query, page_size=1)]
        return "".join(name[-1] for name in found if name.startswith(word))

    assert await names(sdk.SandboxQueryByCreatedAt(sort_order="asc", tag=tag)) == "ba"
    assert await names(sdk.SandboxQueryByName(sort_order="asc", name_prefix=word)) == "ab"
    assert await names(sdk.SandboxQueryByStatusUpdatedAt(sort_order="desc")) == "ab"
    assert sorted(await names(sdk.SandboxQueryByCurrentSnapshotId())) == ["a", "b"]
    for sandbox in made:
        await sandbox.destroy()


async def test_a_wrong_key_is_refused():
    async def credentials():
        return sdk.SandboxCredentials("wrong", os.environ["VERCEL_TEAM_ID"], os.environ["VERCEL_PROJECT_ID"])

    client = sdk.SandboxClient.create(options=sdk.SandboxServiceOptions(credentials_factory=credentials))
    with refused(403, "forbidden"):
        await client.create_sandbox()
    await client.aclose()
