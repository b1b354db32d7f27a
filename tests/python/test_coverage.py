"""These run last, and fail on whatever the others left out."""

import os
import re

import httpx2

from support import SDK
from watched_client import CALLED, METHODS, REQUESTS

# These are for other kinds of client.
ROUTES_WITHOUT_METHOD = {
    "/forkyard/v1/mcp",
    "/forkyard/v1/openapi.json",
    "/forkyard/v1/sessions/{sessionId}/terminal",
}


def test_every_public_method_of_the_sdk_was_called():
    assert len(SDK.names) > 100
    assert sorted(SDK.names - SDK.called) == []


def test_every_method_of_our_client_was_called():
    assert len(METHODS) > 30
    assert sorted(METHODS - CALLED) == []


def test_every_route_of_ours_has_a_method():
    document = httpx2.get(f"{os.environ['FORKYARD_URL']}/forkyard/v1/openapi.json").json()
    routes = [
        f"{method.upper()} {path}"
        for path, methods in document["paths"].items()
        for method in methods
        if path.startswith("/forkyard/") and path not in ROUTES_WITHOUT_METHOD
    ]
    assert len(routes) > 20

    def was_requested(route):
        return any(re.fullmatch(re.sub("{[^}]+}", "[^/]+", route), request) for request in REQUESTS)

    assert [route for route in routes if not was_requested(route)] == []
