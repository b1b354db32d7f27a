"""What a session is doing, and what it has used."""

from typing import Literal, TypedDict


class Process(TypedDict):
    """As the guest reports it."""

    pid: int
    parentPid: int
    user: str
    state: Literal["running", "sleeping", "stopped", "zombie"]
    cpuMs: int
    memoryBytes: int
    command: str
    """The first 256 bytes of its arguments."""


class ProcessList(TypedDict):
    processes: list[Process]
    truncated: bool
    """Smaller ones are left out."""


class UsageSample(TypedDict):
    """Measured by the host. `cpuMs` and the network's bytes are totals so far."""

    at: int
    cpuMs: int
    memoryBytes: int
    diskBytes: int
    ingressBytes: int
    egressBytes: int
