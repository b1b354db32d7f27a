"""Our client's calls for pausing, resuming, stopping and services."""

import time

import pytest
from vercel import sandbox as sdk

from forkyard import ForkyardError
from support import WEB_SERVER, shell, visit

DEADLINE_SECONDS = 180
WEB = {"name": "web", "command": "node", "args": ["-e", WEB_SERVER], "port": 3000}


async def until(observe, accept):
    """Gives the first observation that is accepted."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not accept(observed := await observe()):
        assert time.monotonic() < deadline, observed
        time.sleep(0.025)
    return observed


async def test_client_pauses_stops_and_resumes(client, sandbox):
    paused = await client.pause(sandbox)
    assert (paused["status"], "pausedAt" in paused) == ("running", True)
    woken = await client.resume(paused)
    assert (woken["currentSessionId"], "pausedAt" in woken) == (paused["currentSessionId"], False)

    await shell(sandbox, "echo kept > note")
    assert (await client.stop(sandbox))["status"] == "stopped"
    resumed = await client.resume(sandbox)
    assert resumed["status"] == "running"
    assert resumed["currentSessionId"] != woken["currentSessionId"]
    assert await shell(sandbox, "cat note") == "kept"


async def test_client_sets_when_idle_sandboxes_pause(client):
    assert (await client.update_project(default_idle_pause=1000))["defaultIdlePause"] == 1000
    try:
        async with sdk.create_sandbox() as idle, sdk.create_sandbox(__idlePause=0) as awake:
            await until(lambda: client.list_events(sandbox=idle.name, types=["session.paused"]), _has_events)
            assert "idlePause" not in await client.resume(awake)
            assert (await client.update_sandbox(awake, {"__idlePause": 60_000}))["idlePause"] == 60_000
    finally:
        await client.update_project(default_idle_pause=0)


def _has_events(page):
    return page["events"] != []


async def test_client_sets_lists_and_deletes_a_service_that_restarts(client, sandbox):
    await client.set_service(sandbox, WEB)
    script = "echo $WORD; [ -e /tmp/again ] && exec sleep 600; touch /tmp/again; exit 3"
    spec = {"name": "flaky", "command": "sh", "args": ["-c", script], "env": {"WORD": "up"}}
    assert (await client.set_service(sandbox, spec))["args"] == spec["args"]
    await client.delete_service(sandbox, "web")

    def has_restarted(services):
        return [(service["state"], service["restarts"]) for service in services] == [("running", 1)]

    [service] = await until(lambda: client.list_services(sandbox), has_restarted)
    assert (await client.get_command(service))["service"] == "flaky"
    async for line in client.logs(service):
        assert line["data"] == "up\n"
        break

    await client.delete_service(sandbox, service)
    assert await client.list_services(sandbox) == []
    with pytest.raises(ForkyardError) as raised:
        await client.delete_service(sandbox, service)
    assert raised.value.code == "not_found"


async def test_visitor_wakes_a_stopped_sandbox_and_its_service(client):
    async with sdk.create_sandbox(ports=[3000], __services=[WEB], __wake=True) as sandbox:
        [route] = sandbox.routes
        stopped = await client.stop(sandbox)
        assert (stopped["services"], stopped["wake"]) == (["web"], True)
        assert visit(route.url).text == "hello"
