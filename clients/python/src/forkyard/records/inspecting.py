# Generated from docs/openapi.json by `make client-types`. Do not edit.
"""Commands, their output, and files."""

from typing import Literal, NotRequired, TypeAlias, TypedDict

EndReason: TypeAlias = Literal[
    "exit",
    "signal",
    "command_timeout",
    "session_timeout",
    "session_stopped",
    "memory",
    "lost",
]


class CommandRecord(TypedDict):
    args: list[str]
    continues: NotRequired[str]
    """If it carries on from saved memory, the id under which it was first started."""
    cwd: str
    durationMs: NotRequired[int]
    endReason: NotRequired[EndReason]
    """How it ended."""
    exitCode: int | None
    """Null while it runs. Death by signal `n` gives 128 + `n`."""
    id: str
    name: str
    """The program, as it was given."""
    outputTruncated: NotRequired[bool]
    """Present, and true, if output past the limit was dropped."""
    service: NotRequired[str]
    """The service that it is a run of."""
    sessionId: str
    signal: NotRequired[int]
    """The signal that killed it."""
    startedAt: int


class LogLine(TypedDict):
    data: str
    stream: Literal["stdout", "stderr"]


class OutputChunk(TypedDict):
    data: bytes
    stream: Literal["stdout", "stderr"]


class OutputEnd(TypedDict):
    command: CommandRecord


class Entry(TypedDict):
    gid: int
    mode: int
    """The permission, setuid, setgid and sticky bits."""
    size: int
    """Zero but for files and links."""
    target: NotRequired[str]
    """A link's target."""
    type: Literal["file", "directory", "symlink", "other"]
    uid: int


class ListedEntry(Entry):
    modifiedAt: int
    name: str


class Listing(TypedDict):
    entries: list[ListedEntry]
    """Sorted by name."""
    path: str
    """The directory, as an absolute path."""
    truncated: bool
    """Some entries were left out."""


class Change(TypedDict):
    after: NotRequired[Entry]
    before: NotRequired[Entry]
    change: Literal["added", "changed", "removed"]
    patch: NotRequired[str]
    """A unified patch, if a file's text differs."""
    patchOmitted: NotRequired[Literal["binary", "too_large"]]
    """Why a file whose content differs has no patch."""
    path: str


class Diff(TypedDict):
    changes: list[Change]
    """Sorted by path."""
    truncated: bool
    """Some changes were left out."""
