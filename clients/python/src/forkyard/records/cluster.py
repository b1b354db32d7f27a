# Generated from docs/openapi.json by `make client-types`. Do not edit.
"""The nodes of a cluster."""

from typing import Literal, TypedDict


class ClusterNode(TypedDict):
    address: str
    """Where the other nodes reach it."""
    id: str
    """The `nodeId` of the sessions that it runs."""
    loadPercent: int
    """How much of its capacity is used."""
    name: str
    """Its host's name."""
    runningSandboxes: int
    state: Literal["starting", "ready", "draining"]
    """Only a `ready` node is given new sandboxes."""
