# Generated from docs/openapi.json by `make client-types`. Do not edit.
"""A sandbox's traffic, out and in."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypeAlias, TypedDict

Verdict: TypeAlias = Literal["allowed", "denied"]


class Subnets(TypedDict):
    allow: NotRequired[Sequence[str]]
    deny: NotRequired[Sequence[str]]


class CustomCeiling(TypedDict):
    """The domains and subnets that a ceiling allows."""

    allow: NotRequired[Sequence[str]]
    subnets: NotRequired[Subnets]


class CeilingRecord(TypedDict):
    mode: Literal["allow-all", "deny-all", "custom"]
    allowedDomains: NotRequired[list[str]]
    allowedCIDRs: NotRequired[list[str]]
    deniedCIDRs: NotRequired[list[str]]


Ceiling: TypeAlias = CustomCeiling | CeilingRecord
"""The most that any sandbox of a project may reach."""


class Secret(TypedDict):
    """Its values can never be read back."""

    createdAt: int
    headerNames: list[str]
    hosts: list[str]
    name: str
    updatedAt: int


class ConnectionRecord(TypedDict):
    """A connection, an exchange of datagrams with one address, or a lookup."""

    address: NotRequired[str]
    """The address that was dialled, or else the one that the sandbox asked for."""
    at: int
    """When it began."""
    durationMs: int
    error: NotRequired[str]
    """Why it failed or was cut, where the rule does not say."""
    host: NotRequired[str]
    """The name that the sandbox gave, or that it had looked up for this address."""
    intercepted: bool
    """Whether the gateway opened its TLS."""
    port: NotRequired[int]
    protocol: Literal["tcp", "udp", "dns"]
    receivedBytes: int
    rule: str
    """What decided the verdict, such as `domain *.example.com` or `ceiling`."""
    sentBytes: int
    verdict: Verdict


class Pagination(TypedDict):
    count: int
    """The items on this page."""
    next: str | None
    """The `cursor` of the next page, or null on the last."""


class ConnectionPage(TypedDict):
    connections: list[ConnectionRecord]
    """Those that have ended, in the order in which they did."""
    open: list[ConnectionRecord]
    """Those that are open now. Every page has them all."""
    pagination: Pagination
    truncated: bool
    """The record has grown too long, or could not be written, so some may be missing."""


class ListeningPort(TypedDict):
    """A TCP socket that is listening in a sandbox."""

    address: str
    """What it is bound to, such as `127.0.0.1` or `::`."""
    declared: bool
    """Whether the port has a preview."""
    port: int


class PreviewLink(TypedDict):
    expiresAt: int
    url: str
    """Whoever has it can use the preview until it expires."""
