"""The SDK's snapshots and drives."""

from datetime import timedelta

from vercel import sandbox as sdk

from support import refused, shell, unique


async def test_snapshots_are_taken_found_started_from_and_deleted(api, sandbox):
    await sandbox.fs.write_text("note", "kept")
    snapshot = await sandbox.snapshot(expiration=timedelta(days=2))
    found = await api.get_snapshot(snapshot_id=snapshot.id)
    assert (found.status, found.creation_method) == ("created", "manual")
    assert [listed.id async for listed in api.query_snapshots(name=sandbox.name)] == [snapshot.id]

    source = sdk.SnapshotSource(snapshot_id=snapshot.id)
    async with api.create_sandbox(source=source) as copy:
        assert await copy.fs.read_text("note") == "kept"
    assert (await found.delete()).status == "deleted"
    with refused(410, "snapshot_not_found"):
        await api.create_sandbox(source=source)


async def test_snapshots_are_rolled_back_to(sandbox):
    await sandbox.fs.write_text("note", "first")
    first = await sandbox.current_session.snapshot(expiration=0)
    await sandbox.fs.write_text("note", "second")
    await sandbox.stop()
    newest, oldest = await sandbox.list_snapshots()
    assert (oldest.id, oldest.expires_at, newest.parent_id) == (first.id, None, first.id)
    await sandbox.update(current_snapshot_id=first.id)
    assert await sandbox.fs.read_text("note") == "first"


async def test_drives_are_mounted_forked_listed_and_deleted(api):
    name = unique("drive")
    drive, created = await api.get_or_create_drive(name=name, max_size_bytes=1 << 30)
    assert (created, (await api.get_or_create_drive(name=name))[1]) == (True, False)
    async with api.create_sandbox(mounts={"/data": drive}) as writer:
        await writer.fs.write_text("/data/note", "kept")
        assert (await api.get_drive(name_or_id=drive.id)).current_sandbox_name == writer.name
        with refused(409, "drive_attached"):
            await api.delete_drive(name=name)

    fork = await drive.fork(name=f"{name}-1")
    second = await api.fork_drive(source=fork.name, name=f"{name}-2")
    assert (second.parent_drive_id, second.root_drive_id) == (fork.id, drive.id)
    async with api.create_sandbox(mounts={"/frozen": second.snapshot()}) as reader:
        assert await shell(reader, "cat /frozen/note; ! touch /frozen/new") == "kept"

    async def names(query):
        return [listed.name async for listed in api.query_drives(query=query, page_size=2)]

    expected = [name, fork.name, second.name]
    assert await names(sdk.DriveQueryByName(name_prefix=name, sort_order="asc")) == expected
    assert await names(sdk.DriveQueryByCreatedAt(sort_order="asc")) == expected
    for each in (second, fork):
        await each.delete()
    await api.delete_drive(name=name)
    assert await names(sdk.DriveQueryByUpdatedAt()) == []
