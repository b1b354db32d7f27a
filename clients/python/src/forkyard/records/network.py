"""A sandbox's traffic, out and in."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

Verdict = Literal["allowed", "denied"]


class Subnets(TypedDict, total=False):
    allow: Sequence[str]
    deny: Sequence[str]


class CustomCeiling(TypedDict, total=False):
    allow: Sequence[str]
    subnets: Subnets


class CeilingRecord(TypedDict):
    mode: Literal["allow-all", "deny-all", "custom"]
    allowedDomains: NotRequired[list[str]]
    allowedCIDRs: NotRequired[list[str]]
    deniedCIDRs: NotRequired[list[str]]


Ceiling = CustomCeiling | CeilingRecord
"""The most that any sandbox of a project may reach."""


class Secret(TypedDict):
    """Its values can never be read back."""

    name: str
    hosts: list[str]
    headerNames: list[str]
    createdAt: int
    updatedAt: int


class ConnectionRecord(TypedDict):
    at: int
    protocol: Literal["tcp", "udp", "dns"]
    host: NotRequired[str]
    address: NotRequired[str]
    port: NotRequired[int]
    verdict: Verdict
    rule: str
    """What decided, such as `domain *.example.com` or `ceiling`."""
    intercepted: bool
    """Whether its TLS was opened to apply rules."""
    sentBytes: int
    receivedBytes: int
    durationMs: int
    error: NotRequired[str]


class Pagination(TypedDict):
    count: int
    next: str | None
    """The `cursor` of the following page."""


class ConnectionPage(TypedDict):
    connections: list[ConnectionRecord]
    """Those that have ended, oldest first."""
    open: list[ConnectionRecord]
    truncated: bool
    """Whether the record reached its limit."""
    pagination: Pagination


class ListeningPort(TypedDict):
    port: int
    address: str
    declared: bool
    """Whether it is among the sandbox's `ports`, and so has a preview."""


class PreviewLink(TypedDict):
    url: str
    expiresAt: int
