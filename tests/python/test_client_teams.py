"""Our client's calls for teams, projects and keys."""

import pytest

from forkyard import AsyncForkyard, ForkyardError
from support import unique

MORE_THAN_A_PAGE = 21


async def test_client_makes_a_team_a_project_and_a_key(client):
    team = await client.create_team(unique("team"))
    assert team in await client.list_teams()
    environments = await client.create_project("web", team=team["name"])
    [preview] = [project for project in environments if project["environment"] == "preview"]
    place = {"team": team["id"], "project": "web", "environment": "preview"}
    key = await client.create_key("ci", role="read", lifetime=3_600_000, **place)

    async with AsyncForkyard(token=key["token"]) as reader:
        assert await reader.list_projects() == [preview]
        assert (await client.update_project(preview, log_retention=0)) == await reader.get_project()
        assert "revokedAt" in await client.revoke_key(key)
        with pytest.raises(ForkyardError, match="revoked"):
            await reader.get_project()
    assert {project["id"] for project in environments} < {
        project["id"] for project in await client.list_projects()
    }


async def test_client_lists_every_page_of_keys(client):
    made = [(await client.create_key(unique("key"), role="read"))["id"] for _ in range(MORE_THAN_A_PAGE)]
    assert sorted(key["id"] for key in await client.list_keys() if key["id"] in made) == sorted(made)


async def test_client_sets_meets_and_lifts_a_quota(client, sandbox):
    running = (await client.get_project())["usage"]["runningSandboxes"]
    await client.update_project(quotas={"runningSandboxes": running})
    try:
        with pytest.raises(ForkyardError) as raised:
            await client.fork(sandbox)
    finally:
        assert (await client.update_project(quotas={"runningSandboxes": None}))["quotas"] == {}
    assert (raised.value.status, raised.value.code, raised.value.retry_after) == (429, "quota_exceeded", 2000)
