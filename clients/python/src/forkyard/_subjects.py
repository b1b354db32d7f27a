"""Tells which sandbox, snapshot, session or command is meant by a word, a record or an SDK's object."""

import json
from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar

from ._request import Request
from .records import CommandRecord, SandboxRecord, Service, SnapshotRecord, Template

T = TypeVar("T")

VERCEL_SANDBOXES = "/v2/sandboxes"


class SdkSandbox(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def current_session_id(self) -> str: ...


class SdkSnapshot(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def source_session_id(self) -> str: ...


class SdkSession(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def sandbox_name(self) -> str | None: ...


class SdkProcess(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def session_id(self) -> str: ...


SandboxLike = str | SandboxRecord | SdkSandbox
SnapshotLike = str | SnapshotRecord | Template | SdkSnapshot
Subject = SandboxLike | SnapshotLike
"""Text that starts with `snap_` is a snapshot, and other text a sandbox."""
SessionLike = SandboxLike | SdkSession
"""Text that starts with `sbx_` is a session's id. A sandbox stands for its latest session."""
CommandLike = CommandRecord | SdkProcess | Service | tuple[str, str]
"""The pair is the ids of the session and the command. A service stands for the run that it names."""


def sandbox_name(sandbox: Subject) -> str:
    return require_text(_field(sandbox, "name") or sandbox, "a sandbox or its name")


def snapshot_id(snapshot: Subject) -> str:
    return require_text(_field(snapshot, "snapshotId", "id") or snapshot, "a snapshot or its id")


def service_name(service: str | Service) -> str:
    return require_text(_field(service, "name") or service, "a service or its name")


def in_session(session: SessionLike, request: Callable[[str], Request[T]]) -> Request[T]:
    """The request that is made of the session's id."""
    text = require_text(_field(session, "id", "name") or session, "a sandbox or a session")
    if text.startswith("sbx_") and _field(session, "name") is None:
        return request(text)
    # The server is asked even for an object that knows a session, since the sandbox may have resumed since.
    return Request("GET", [text], lambda body: request(_current_session_id(body)), prefix=VERCEL_SANDBOXES)


def command_ids(command: CommandLike) -> tuple[str, str]:
    expected = "a command, the ids of its session and itself, or a service that has started"
    fields = _field(command, "sessionId", "session_id"), _field(command, "commandId", "id")
    session, own = command if isinstance(command, tuple) else fields
    return require_text(session, expected), require_text(own, expected)


def id_of(record: str | Mapping[str, object], kind: str) -> str:
    return require_text(_field(record, "id") or record, f"{kind} or its id")


def subject_path(subject: Subject, action: str) -> list[str]:
    if _is_snapshot(subject):
        return ["snapshots", snapshot_id(subject), action]
    return ["sandboxes", sandbox_name(subject), action]


def reference(subject: Subject) -> str:
    return f"snapshot:{snapshot_id(subject)}" if _is_snapshot(subject) else f"sandbox:{sandbox_name(subject)}"


def require_text(value: object, expected: str) -> str:
    if isinstance(value, str) and value.strip():
        return value.strip()
    raise TypeError(f"Expected {expected}")


def _current_session_id(body: bytes) -> str:
    return str(json.loads(body)["sandbox"]["currentSessionId"])


def _is_snapshot(subject: Subject) -> bool:
    if isinstance(subject, str):
        return subject.strip().startswith("snap_")
    return _field(subject, "snapshotId", "id") is not None


def _field(value: object, *names: str) -> str | None:
    """The first of these keys or attributes that holds text."""
    found = (value.get(name) if isinstance(value, Mapping) else getattr(value, name, None) for name in names)
    return next((text for text in found if isinstance(text, str)), None)
