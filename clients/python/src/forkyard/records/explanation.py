# Generated from docs/openapi.json by `make client-types`. Do not edit.
"""The server's account of a failure. Its sentences are for people, and may change."""

from typing import Literal, NotRequired, TypeAlias, TypedDict

FailureClass: TypeAlias = Literal[
    "none",
    "program_exit",
    "lifecycle",
    "persistence_or_retry",
    "resource_limit",
    "isolation_or_network",
    "platform",
]


Cause: TypeAlias = Literal[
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


ExplanationBase = TypedDict(
    "ExplanationBase",
    {
        "class": FailureClass,
    },
)


class Explanation(ExplanationBase):
    """It quotes no program, argument, variable or output. Its sentences are for people, and may change."""

    cause: Cause
    commandId: NotRequired[str]
    """Absent if it is about the sandbox as a whole."""
    confidence: Literal["certain", "likely", "possible"]
    facts: list[Fact]
    inference: str
    """What the facts are taken to mean."""
    missing: list[str]
    """Evidence that would bear on the inference, and that is not on record."""
    nextStep: str
    sandbox: str
    sessionId: str
