"""These tests are written for the asynchronous clients. tests/e2e/python.test.mjs runs them against a server,
and then a copy that it has rewritten for the blocking clients."""

import os

import pytest
from vercel import sandbox as sdk

import forkyard.register  # noqa: F401
from support import SDK
from watched_client import WatchedClient

assert os.environ.get("E2E_OFFLINE"), "start the tests with tests/run tests/e2e/python.test.mjs"

# These are for the SDK itself, and make no request.
SDK.watch_module(sdk, leaving={"to_api_dict", "to_query_value", "service_options_key"})


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name == "test_coverage.py")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["module", "client"])
async def api(request):
    """The SDK has each of its functions a second time, on a client."""
    if request.param == "module":
        yield sdk
    else:
        client = sdk.SandboxClient.create()
        yield client
        await client.aclose()


@pytest.fixture(params=["sandbox", "session"])
def runner(request, shared):
    """A sandbox has most of its methods a second time, on its session."""
    return shared if request.param == "sandbox" else shared.current_session


@pytest.fixture(scope="module")
async def shared():
    """One sandbox for all the tests of a file."""
    async with sdk.create_sandbox(persistent=False) as sandbox:
        yield sandbox


@pytest.fixture
async def sandbox():
    async with sdk.create_sandbox() as sandbox:
        yield sandbox


@pytest.fixture
async def client():
    async with WatchedClient() as client:
        yield client
