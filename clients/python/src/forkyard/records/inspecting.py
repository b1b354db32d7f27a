"""Commands, their output, and files."""

from typing import Literal, NotRequired, TypedDict

EndReason = Literal[
    "exit", "signal", "command_timeout", "session_timeout", "session_stopped", "memory", "lost"
]


class CommandRecord(TypedDict):
    id: str
    sessionId: str
    name: str
    """The program, as it was given."""
    args: list[str]
    cwd: str
    startedAt: int
    exitCode: int | None
    """None while it runs."""
    durationMs: NotRequired[int]
    endReason: NotRequired[EndReason]
    signal: NotRequired[int]
    outputTruncated: NotRequired[bool]


class LogLine(TypedDict):
    stream: Literal["stdout", "stderr"]
    data: str


class OutputChunk(TypedDict):
    stream: Literal["stdout", "stderr"]
    data: bytes


class OutputEnd(TypedDict):
    command: CommandRecord


class Entry(TypedDict):
    type: Literal["file", "directory", "symlink", "other"]
    mode: int
    size: int
    uid: int
    gid: int
    target: NotRequired[str]
    """Where a symbolic link points."""


class ListedEntry(Entry):
    name: str
    modifiedAt: int


class Listing(TypedDict):
    path: str
    """The directory, as an absolute path."""
    entries: list[ListedEntry]
    truncated: bool


class Change(TypedDict):
    path: str
    change: Literal["added", "changed", "removed"]
    before: NotRequired[Entry]
    after: NotRequired[Entry]
    patch: NotRequired[str]
    """In the unified format."""
    patchOmitted: NotRequired[Literal["binary", "too_large"]]


class Diff(TypedDict):
    changes: list[Change]
    truncated: bool
