"""Our client's calls for teams, projects and keys."""


async def test_client_changes_the_project(client):
    before = await client.get_project()
    assert (await client.update_project(log_retention=0))["logRetention"] == 0
    assert await client.update_project(log_retention=before["logRetention"]) == before
