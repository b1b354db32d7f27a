"""The server's account of a failure. Its sentences are for people, and may change."""

from typing import Literal, NotRequired, TypedDict

FailureClass = Literal[
    "none",
    "program_exit",
    "lifecycle",
    "persistence_or_retry",
    "resource_limit",
    "isolation_or_network",
    "platform",
]
Cause = Literal[
    "none",
    "exit",
    "signal",
    "killed",
    "command_timeout",
    "session_timeout",
    "session_stopped",
    "snapshot_missing",
    "memory",
    "process_limit",
    "disk_full",
    "storage_quota",
    "storage_shortage",
    "output_limit",
    "cpu_throttled",
    "host_shortage",
    "namespace_denied",
    "connection_denied",
    "lookup_denied",
    "server_restart",
    "sandbox_died",
    "node_lost",
]


class Fact(TypedDict):
    source: Literal["host", "guest"]
    """The sandbox's root could have forged those from the guest."""
    text: str


# This name cannot be written in a class's body.
_Classified = TypedDict("_Classified", {"class": FailureClass})


class Explanation(_Classified):
    sandbox: str
    sessionId: str
    commandId: NotRequired[str]
    """Absent if it is about the sandbox as a whole."""
    cause: Cause
    confidence: Literal["certain", "likely", "possible"]
    inference: str
    """What the facts are taken to mean."""
    facts: list[Fact]
    missing: list[str]
    """Evidence that would bear on the inference, and that is not on record."""
    nextStep: str
