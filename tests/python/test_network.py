"""The SDK's network policies and ports. The outside hosts are those of tests/e2e/network."""

from vercel import sandbox as sdk

from support import AUTHORIZATION, PRIVATE_URL, WEB_SERVER, curl, visit


async def test_network_policy_modes_change_while_running(runner):
    session = await runner.update_network_policy(sdk.NetworkPolicy.deny_all())
    assert session.network_policy.mode == "deny-all"
    assert await curl(runner, "http://files.example/note") is None
    await runner.update_network_policy(sdk.NetworkPolicy.allow_all())
    assert await curl(runner, "http://files.example/note") == "served"


async def test_network_policy_allows_domains_and_subnets():
    async with sdk.create_sandbox(network_policy=sdk.NetworkPolicy.custom({"secure.example": []})) as sandbox:
        assert sandbox.network_policy.allowed_domains == ("secure.example",)
        assert await curl(sandbox, "https://secure.example/note") == "served"
        assert await curl(sandbox, "http://203.0.113.2/note") is None
        subnets = sdk.NetworkPolicySubnets(allow=["203.0.113.0/24"], deny=["203.0.113.3/32"])
        await sandbox.update(network_policy=sdk.NetworkPolicy.custom(subnets=subnets))
        assert sandbox.network_policy.subnets == subnets
        assert await curl(sandbox, "http://203.0.113.2/note") == "served"


async def test_network_policy_injects_a_header_that_cannot_be_read_back(shared):
    transform = sdk.NetworkPolicyTransform(headers={"authorization": AUTHORIZATION})
    match = sdk.NetworkPolicyRequestMatcher(path=sdk.NetworkPolicyMatcher.starts_with("/private/"))
    rule = sdk.NetworkPolicyRule(transform=[transform], match=match)
    session = await shared.update_network_policy(sdk.NetworkPolicy.custom({"secure.example": [rule]}))
    summary = sdk.NetworkPolicyInjectionRuleSummary("secure.example", ("authorization",), ("path",))
    assert session.network_policy.injection_rules == (summary,)
    assert "refs/heads/main" in await curl(shared, PRIVATE_URL)


async def test_network_policy_answers_or_forwards_matching_requests(shared):
    pair = sdk.NetworkPolicyKeyValueMatcher(
        key=sdk.NetworkPolicyMatcher.exact("page"), value=sdk.NetworkPolicyMatcher.regex("^[0-9]+$")
    )
    rules = [
        sdk.NetworkPolicyRule(
            match=sdk.NetworkPolicyRequestMatcher(method=["GET"], query=[pair]),
            response=sdk.NetworkPolicyResponse(200, body="canned", content_type="text/plain"),
        ),
        sdk.NetworkPolicyRule(forward_url="https://secure.example"),
    ]
    policy = (
        await shared.update_network_policy(sdk.NetworkPolicy.custom({"api.example": rules}))
    ).network_policy
    assert policy.response_rules == (
        sdk.NetworkPolicyResponseRuleSummary("api.example", 200, ("method", "query")),
    )
    assert policy.forward_rules == (
        sdk.NetworkPolicyForwardRuleSummary("api.example", "https://secure.example"),
    )
    assert await curl(shared, "https://api.example/note?page=1") == "canned"
    assert await curl(shared, "https://api.example/note?page=last") == "served"


async def test_ports_have_routes_that_reach_the_sandbox(client):
    async with sdk.create_sandbox(ports=[3000]) as sandbox:
        await sandbox.create_process("node", ["--eval", WEB_SERVER])
        await client.wait_for_port(sandbox, 3000)
        [route] = sandbox.routes
        assert (route.port, visit(route.url).text) == (3000, "hello")
        assert [route.port for route in (await sandbox.update(ports=[4000])).routes] == [4000]
        assert visit(route.url).status_code == 404
