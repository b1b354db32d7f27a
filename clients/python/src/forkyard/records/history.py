# Generated from docs/openapi.json by `make client-types`. Do not edit.
"""Events, the audit log and webhooks."""

from typing import Literal, NotRequired, TypeAlias, TypedDict

from .inspecting import EndReason
from .network import Pagination
from .teams import Engine, Role

EventType: TypeAlias = Literal[
    "sandbox.created",
    "sandbox.held",
    "sandbox.released",
    "sandbox.deleted",
    "session.started",
    "session.paused",
    "session.woken",
    "session.stopped",
    "command.ended",
    "snapshot.created",
    "snapshot.deleted",
]


AuditOutcome: TypeAlias = Literal["succeeded", "denied", "failed", "interrupted"]


DeliveryState: TypeAlias = Literal["delivered", "retrying", "failed"]


SortOrder: TypeAlias = Literal["asc", "desc"]


class AuditFilter(TypedDict):
    actor: NotRequired[str]
    """A key's id or name, or an OIDC subject."""
    action: NotRequired[str]
    """An action such as `file.read`, or the first word of several, such as `file`."""
    object: NotRequired[str]
    """A name or an id, with or without its kind: `sandbox:web` or `web`."""
    outcome: NotRequired[Literal["succeeded", "denied", "failed", "interrupted"]]
    since: NotRequired[int]
    """Only those at or after this time."""
    until: NotRequired[int]
    """Only those before this time."""


class Webhook(TypedDict):
    createdAt: int
    disabledAt: NotRequired[int]
    """When its receiver answered 410, after which it is sent nothing."""
    id: str
    types: NotRequired[list[EventType]]
    """Absent if it is sent all."""
    url: str


class NewWebhook(Webhook):
    secret: str
    """What its deliveries are signed with. It is never shown again."""


class EventData(TypedDict):
    """Each field belongs to the types that it names."""

    durationMs: NotRequired[int]
    """`command.ended` and `session.stopped`."""
    endReason: NotRequired[EndReason]
    """`command.ended`."""
    engine: NotRequired[Engine]
    """`session.started`."""
    exitCode: NotRequired[int]
    """`command.ended`."""
    forkedFrom: NotRequired[str]
    """`sandbox.created`: the name of the sandbox that it is a fork of."""
    origin: NotRequired[Literal["stop", "checkpoint", "fork"]]
    """`snapshot.created`."""
    reason: NotRequired[Literal["requested", "snapshot", "timeout", "exited", "memory"]]
    """`session.stopped`."""
    sourceSnapshotId: NotRequired[str]
    """`sandbox.created`, `session.started` and `snapshot.created`: the snapshot that its files began as."""


class Event(TypedDict):
    at: int
    commandId: NotRequired[str]
    data: EventData
    id: int
    """A project's events are numbered from 1 without a gap, in the order in which they took effect."""
    sandbox: NotRequired[str]
    """The sandbox's name. Only a snapshot that has outlived its sandbox has none."""
    sessionId: NotRequired[str]
    snapshotId: NotRequired[str]
    type: EventType


class EventPage(TypedDict):
    events: list[Event]
    pagination: Pagination


class AuditActor(TypedDict):
    keyId: NotRequired[str]
    """Absent for an OIDC token."""
    name: str
    """The key's name, or the token's subject."""
    projectId: str
    role: Role
    teamId: str


class AuditEntry(TypedDict):
    action: str
    """Such as `sandbox.create`, whichever version of the API was used."""
    actor: NotRequired[AuditActor]
    """Absent if the request had no key that this server knows."""
    address: NotRequired[str]
    """Where the connection came from."""
    at: int
    """When the request was answered."""
    code: NotRequired[str]
    """The code of the error, if the reply was one."""
    count: NotRequired[int]
    """With `audit.skip` and `audit.overflow`: how many requests have no entry of their own."""
    id: str
    objects: list[str]
    """Each as `KIND:NAME` or `KIND:ID`: first those that the request named, then those that it led to."""
    outcome: AuditOutcome
    requestId: NotRequired[str]
    route: NotRequired[str]
    """The method, and the path as the OpenAPI document writes it."""


class AuditPage(TypedDict):
    entries: list[AuditEntry]
    pagination: Pagination


class Delivery(TypedDict):
    """One event on its way to one webhook, from its first attempt on."""

    attempts: int
    error: NotRequired[str]
    """Why the receiver did not answer, if it did not."""
    event: Event
    id: str
    """The header `webhook-id`, which is the same in every attempt."""
    lastAttemptAt: int
    nextAttemptAt: NotRequired[int]
    state: DeliveryState
    status: NotRequired[int]
    """What the receiver answered last, if it did."""


class DeliveryPage(TypedDict):
    deliveries: list[Delivery]
    pagination: Pagination
