"""Our client's `memory` options."""

import os

import pytest
from vercel import sandbox as sdk

from support import curl, unique

pytestmark = pytest.mark.skipif(os.environ.get("E2E_ENGINE") != "gvisor", reason="only gVisor keeps memory")

# Its token is only in its memory, and is another each time that it starts.
PROGRAM = "const token = crypto.randomUUID(); http.createServer((_, reply) => reply.end(token)).listen(3000)"
SERVICES = [{"name": "token", "command": "node", "args": ["-e", PROGRAM], "port": 3000}]


@pytest.fixture
async def source():
    async with sdk.create_sandbox(__services=SERVICES) as sandbox:
        yield sandbox


async def token_of(client, name):
    await client.wait_for_port(name, 3000, timeout=180_000)
    token = await curl(await sdk.get_sandbox(name=name), "http://127.0.0.1:3000")
    assert token
    return token


async def token_before_deleting(client, fork):
    token = await token_of(client, fork["name"])
    await (await sdk.get_sandbox(name=fork["name"])).destroy()
    return token


async def test_client_forks_with_memory(client, source):
    token = await token_of(client, source.name)
    forks = [await client.fork(source, memory=True), *await client.fork_many(source, 2, memory=True)]
    assert [await token_before_deleting(client, fork) for fork in forks] == [token] * 3
    assert await token_before_deleting(client, await client.fork(source, live=True)) != token
    async with sdk.fork_sandbox(source_sandbox=source.name, __memory=True) as fork:
        assert await token_of(client, fork.name) == token


async def test_client_stops_with_memory_and_may_leave_it_behind(client, source):
    token = await token_of(client, source.name)
    assert (await client.stop(source, memory=True))["status"] == "stopped"
    assert await token_before_deleting(client, await client.fork(source, memory=False)) != token
    await client.resume(source)
    assert await token_of(client, source.name) == token

    await client.stop(source, memory=True)
    await client.resume(source, memory=False)
    assert await token_of(client, source.name) != token


async def test_client_rolls_back_with_memory_or_without(client, source):
    token = await token_of(client, source.name)
    checkpoint = await client.checkpoint(source, memory=True)
    assert checkpoint["memoryBytes"] > 0
    await client.rollback(source, checkpoint, memory=False)
    assert await token_of(client, source.name) != token
    await client.rollback(source, checkpoint)
    assert await token_of(client, source.name) == token


async def test_client_builds_a_template_with_memory(client):
    recipe = {"sandbox": {"__services": SERVICES}, "steps": [{"command": "true"}]}
    template = await client.build_template(unique("warm"), recipe, memory=True)
    tokens = []
    for options in ({}, {}, {"__memory": False}):
        snapshot = sdk.SnapshotSource(snapshot_id=template["snapshotId"])
        async with sdk.create_sandbox(source=snapshot, **options) as sandbox:
            tokens.append(await token_of(client, sandbox.name))
    await client.delete_template(template["name"])
    assert tokens[0] == tokens[1] != tokens[2]
