"""Events, the audit log and webhooks."""

from typing import Literal, NotRequired, TypedDict

from .inspecting import EndReason
from .network import Pagination
from .teams import Engine, Role

EventType = Literal[
    "sandbox.created",
    "sandbox.held",
    "sandbox.released",
    "sandbox.deleted",
    "session.started",
    "session.stopped",
    "command.ended",
    "snapshot.created",
    "snapshot.deleted",
]
AuditOutcome = Literal["succeeded", "denied", "failed", "interrupted"]
DeliveryState = Literal["delivered", "retrying", "failed"]
SortOrder = Literal["asc", "desc"]


class EventData(TypedDict, total=False):
    forkedFrom: str
    sourceSnapshotId: str
    engine: Engine
    reason: Literal["requested", "snapshot", "timeout", "exited", "memory"]
    exitCode: int
    endReason: EndReason
    durationMs: int
    origin: Literal["stop", "checkpoint", "fork"]


class Event(TypedDict):
    id: int
    """A project's events are numbered from 1 without a gap."""
    at: int
    type: EventType
    sandbox: NotRequired[str]
    sessionId: NotRequired[str]
    commandId: NotRequired[str]
    snapshotId: NotRequired[str]
    data: EventData


class EventPage(TypedDict):
    events: list[Event]
    pagination: Pagination


class AuditActor(TypedDict):
    keyId: NotRequired[str]
    name: str
    """The key's name, or without `keyId` an OIDC token's subject."""
    role: Role
    teamId: str
    projectId: str


class AuditEntry(TypedDict):
    id: str
    at: int
    actor: NotRequired[AuditActor]
    action: str
    objects: list[str]
    """Such as `sandbox:web`."""
    outcome: AuditOutcome
    code: NotRequired[str]
    route: NotRequired[str]
    requestId: NotRequired[str]
    address: NotRequired[str]
    count: NotRequired[int]
    """How many requests have no entry of their own."""


class AuditFilter(TypedDict, total=False):
    actor: str
    """A key's id or name, or an OIDC subject."""
    action: str
    """Such as `file.read`, or `file` for all of that kind."""
    object: str
    """A name or an id, with or without its kind."""
    outcome: AuditOutcome
    since: int
    until: int


class AuditPage(TypedDict):
    entries: list[AuditEntry]
    pagination: Pagination


class Webhook(TypedDict):
    id: str
    url: str
    types: NotRequired[list[EventType]]
    """Absent if it is sent all."""
    createdAt: int
    disabledAt: NotRequired[int]
    """When its receiver answered 410, after which it is sent nothing."""


class NewWebhook(Webhook):
    secret: str
    """What its deliveries are signed with, which is never shown again."""


class Delivery(TypedDict):
    id: str
    """The header `webhook-id`."""
    event: Event
    state: DeliveryState
    attempts: int
    lastAttemptAt: int
    nextAttemptAt: NotRequired[int]
    status: NotRequired[int]
    """What the receiver answered last, or else in `error` why it did not."""
    error: NotRequired[str]


class DeliveryPage(TypedDict):
    deliveries: list[Delivery]
    pagination: Pagination
