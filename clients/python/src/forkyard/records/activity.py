# Generated from docs/openapi.json by `make client-types`. Do not edit.
"""What a session is doing, and what it has used."""

from typing import Literal, TypedDict


class Process(TypedDict):
    """As the guest reports it. In `user` and `command`, `\\xNN` stands for a byte that is unsafe to show."""

    command: str
    """The first 256 bytes of its arguments."""
    cpuMs: int
    memoryBytes: int
    parentPid: int
    pid: int
    state: Literal["running", "sleeping", "stopped", "zombie"]
    user: str


class ProcessList(TypedDict):
    processes: list[Process]
    """Those with the most memory first."""
    truncated: bool
    """There are more than fit in 64 KiB."""


class UsageSample(TypedDict):
    """Measured by the host. `cpuMs` and the network's bytes are totals so far."""

    at: int
    cpuMs: int
    diskBytes: int
    """What this session has added to its disk."""
    egressBytes: int
    ingressBytes: int
    memoryBytes: int
