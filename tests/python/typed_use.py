"""Never run: mypy checks that one description of a call has the right type on each client."""

from typing import assert_type

from vercel.sandbox import Sandbox, Snapshot, sync

from forkyard import AsyncForkyard, Forkyard
from forkyard.records import LogLine, SandboxRecord


def blocking(client: Forkyard, sandbox: sync.SyncSandbox, process: sync.SyncProcess) -> None:
    assert_type(client.fork(sandbox, live=True, settings={"__secrets": ["git"]}), SandboxRecord)
    assert_type(next(client.logs(process)), LogLine)
    assert_type(next(client.logs(client.set_service(sandbox, {"name": "web", "command": "app"}))), LogLine)
    client.fork(sandbox, alive=True)  # type: ignore[call-arg]
    client.checkpoint(process)  # type: ignore[arg-type]


async def asynchronous(client: AsyncForkyard, sandbox: Sandbox, snapshot: Snapshot) -> None:
    assert_type(await client.rollback(sandbox, snapshot), SandboxRecord)
    assert_type(await anext(client.export_snapshot(snapshot)), bytes)
    await client.list_ports(await sandbox.session())
