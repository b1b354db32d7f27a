"""Our client's calls for events, the audit log and webhooks."""

import time

from forkyard.records import AuditEntry, Event
from shapes import assert_conforms


async def test_client_lists_and_follows_events(client, sandbox):
    [created, started] = (await client.list_events(sandbox=sandbox.name))["events"]
    assert (created["type"], started["type"]) == ("sandbox.created", "session.started")
    snapshot = await client.checkpoint(sandbox)
    async for event in client.follow_events(types=["snapshot.created"], after=started["id"]):
        assert_conforms(event, Event, "follow_events")
        break
    assert event["snapshotId"] == snapshot["id"]


async def test_client_lists_and_exports_the_audit_log(client, sandbox):
    [entry] = (await client.list_audit(object=sandbox.name, action="sandbox.create"))["entries"]
    exported = [found async for found in client.export_audit(object=sandbox.name)]
    assert_conforms(exported, list[AuditEntry], "export_audit")
    assert exported[0] == entry


async def test_client_makes_a_webhook_and_reads_its_deliveries(client, sandbox):
    webhook = await client.create_webhook("https://secure.example/missing", types=["snapshot.created"])
    assert [listed["id"] for listed in await client.list_webhooks()] == [webhook["id"]]
    await client.checkpoint(sandbox)
    deadline = time.monotonic() + 180
    while not (deliveries := (await client.list_deliveries(webhook, state="retrying"))["deliveries"]):
        assert time.monotonic() < deadline
    assert deliveries[0]["status"] == 404
    assert (await client.delete_webhook(webhook))["id"] == webhook["id"]
