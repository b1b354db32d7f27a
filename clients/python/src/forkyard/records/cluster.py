"""The nodes of a cluster."""

from typing import Literal, TypedDict


class ClusterNode(TypedDict):
    id: str
    """The `nodeId` of the sessions that it runs."""
    name: str
    """Its host's name."""
    address: str
    """Where the other nodes reach it."""
    state: Literal["starting", "ready", "draining"]
    """Only a `ready` node is given new sandboxes."""
    runningSandboxes: int
    loadPercent: int
    """How much of its capacity is used."""
