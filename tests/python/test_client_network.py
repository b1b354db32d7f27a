"""Our client's calls for a sandbox's traffic."""

import pytest
from vercel import sandbox as sdk

from forkyard import ForkyardError
from support import AUTHORIZATION, PRIVATE_URL, WEB_SERVER, curl, visit


async def test_client_sets_a_ceiling_and_reads_what_it_denied(client, shared):
    ceiling = await client.set_network_ceiling({"allow": ["secure.example"]})
    try:
        assert await client.get_network_ceiling() == ceiling
        assert await curl(shared, "http://203.0.113.2/note") is None
    finally:
        await client.delete_network_ceiling()
    assert await client.get_network_ceiling() is None

    for session in (shared, shared.name, shared.current_session, shared.current_session_id):
        [denied] = (await client.list_connections(session, verdict="denied", limit=1))["connections"]
        assert (denied["address"], denied["port"], denied["rule"]) == ("203.0.113.2", 80, "ceiling")


async def test_client_gives_a_sandbox_a_secret(client, shared):
    secret = await client.set_secret(
        "git", hosts=["secure.example"], headers={"authorization": AUTHORIZATION}
    )
    assert await client.list_secrets() == [secret]
    assert await curl(shared, PRIVATE_URL) is None
    assert (await client.update_sandbox(shared, {"__secrets": ["git"]}))["secrets"] == ["git"]
    assert "refs/heads/main" in await curl(shared, PRIVATE_URL)
    assert await client.delete_secret("git") == secret
    assert await curl(shared, PRIVATE_URL) is None


async def test_client_waits_for_a_port_and_links_to_it(client):
    async with sdk.create_sandbox(ports=[3000], __privatePorts=[3000]) as sandbox:
        with pytest.raises(ForkyardError, match="3000"):
            await client.wait_for_port(sandbox, 3000, timeout=1)
        await sandbox.create_process("node", ["--eval", WEB_SERVER])
        await client.wait_for_port(sandbox, 3000)
        assert [(found["port"], found["declared"]) for found in await client.list_ports(sandbox)] == [
            (3000, True)
        ]
        assert (await client.list_processes(sandbox))["processes"][0]["command"].startswith("node --eval")
        assert (await client.get_usage(sandbox))[-1]["memoryBytes"] > 0
        assert visit(sandbox.routes[0].url).is_client_error
        assert (
            visit((await client.create_preview_link(sandbox, 3000, lifetime=600_000))["url"]).text == "hello"
        )
