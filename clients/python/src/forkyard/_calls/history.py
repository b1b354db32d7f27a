"""Events, the audit log and webhooks."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, Unpack

from .._connection import call, stream
from .._request import Lines, Request, given, member, members
from .._subjects import id_of
from ..records import (
    AuditEntry,
    AuditFilter,
    AuditPage,
    DeliveryPage,
    DeliveryState,
    Event,
    EventPage,
    EventType,
    NewWebhook,
    SortOrder,
    Webhook,
)


class HistoryCalls:
    @call
    def list_events(
        self,
        *,
        sandbox: str | None = None,
        types: Sequence[EventType] | None = None,
        after: int | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        sort_order: SortOrder | None = None,
    ) -> Request[EventPage]:
        """A page of the project's events, by default the oldest first."""
        page = {"limit": limit, "cursor": cursor, "sortOrder": sort_order}
        return Request("GET", ["events"], json.loads, query=_events(sandbox, types, after) | page)

    @stream
    def follow_events(
        self,
        *,
        sandbox: str | None = None,
        types: Sequence[EventType] | None = None,
        after: int | None = None,
    ) -> Request[Iterable[Event]]:
        """Events as they come. If the connection breaks, call it again with the last one's id as `after`."""
        return Request(
            "GET", ["events", "stream"], Lines(b"data: ").feed, query=_events(sandbox, types, after)
        )

    @call
    def list_audit(
        self,
        *,
        limit: int | None = None,
        cursor: str | None = None,
        sort_order: SortOrder | None = None,
        **filters: Unpack[AuditFilter],
    ) -> Request[AuditPage]:
        """A page of the audit log, by default the newest first."""
        query: dict[str, Any] = {**filters, "limit": limit, "cursor": cursor, "sortOrder": sort_order}
        return Request("GET", ["audit"], json.loads, query=query)

    @stream
    def export_audit(self, **filters: Unpack[AuditFilter]) -> Request[Iterable[AuditEntry]]:
        """Every entry, the oldest first."""
        query: dict[str, Any] = {**filters}
        return Request("GET", ["audit", "export"], Lines().feed, query=query)

    @call
    def create_webhook(self, url: str, *, types: Sequence[EventType] | None = None) -> Request[NewWebhook]:
        body = given({"url": url, "types": types})
        return Request("POST", ["webhooks"], members("webhook", "secret"), body=body)

    @call
    def list_webhooks(self) -> Request[list[Webhook]]:
        return Request("GET", ["webhooks"], member("webhooks"))

    @call
    def delete_webhook(self, webhook: str | Webhook) -> Request[Webhook]:
        return Request("DELETE", ["webhooks", id_of(webhook, "a webhook")], member("webhook"))

    @call
    def list_deliveries(
        self,
        webhook: str | Webhook,
        *,
        state: DeliveryState | None = None,
        limit: int | None = None,
        cursor: str | None = None,
        sort_order: SortOrder | None = None,
    ) -> Request[DeliveryPage]:
        """A page of a webhook's deliveries, by default the newest first."""
        path = ["webhooks", id_of(webhook, "a webhook"), "deliveries"]
        query = {"state": state, "limit": limit, "cursor": cursor, "sortOrder": sort_order}
        return Request("GET", path, json.loads, query=query)


def _events(sandbox: str | None, types: Sequence[EventType] | None, after: int | None) -> dict[str, Any]:
    return {"sandbox": sandbox, "type": None if types is None else ",".join(types), "after": after}
