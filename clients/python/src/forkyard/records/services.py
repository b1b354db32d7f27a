# Generated from docs/openapi.json by `make client-types`. Do not edit.
"""Commands that a sandbox keeps running."""

from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, TypeAlias, TypedDict

ServiceState: TypeAlias = Literal["starting", "running", "restarting", "stopped"]


class Service(TypedDict):
    """A service as it stands. Its variables are not shown."""

    args: list[str]
    command: str
    commandId: NotRequired[str]
    """Its latest run in that session, which has logs and an explanation like any command."""
    cwd: NotRequired[str]
    name: str
    port: NotRequired[int]
    restarts: int
    """How often it has been started again in that session."""
    sessionId: str
    """The sandbox's latest session."""
    state: ServiceState


class ServiceSpec(TypedDict):
    """A command that starts with every session of a sandbox."""

    args: NotRequired[Sequence[str]]
    command: str
    """Looked up on `PATH`. It must stay in the foreground, since it is started again whenever it ends."""
    cwd: NotRequired[str]
    env: NotRequired[Mapping[str, str]]
    """Laid over the sandbox's variables."""
    name: str
    port: NotRequired[int]
    """Visitors of this port's preview wait until it is open. Only `ports` gives a port a preview."""
    sudo: NotRequired[bool]
