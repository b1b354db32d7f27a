"""The project's network ceiling and secrets, and a sandbox's connections and ports."""

import json
from collections.abc import Mapping, Sequence

from .._connection import call
from .._request import Request, given, member, nothing
from .._subjects import SandboxLike, SessionLike, in_session, require_text, sandbox_name
from ..records import Ceiling, CeilingRecord, ConnectionPage, ListeningPort, PreviewLink, Secret, Verdict


class NetworkCalls:
    @call
    def set_network_ceiling(self, ceiling: Ceiling) -> Request[CeilingRecord]:
        """Applies at once to all the project's sandboxes, whatever their own policies allow."""
        return Request("PUT", ["network-ceiling"], member("ceiling"), body=ceiling)

    @call
    def get_network_ceiling(self) -> Request[CeilingRecord | None]:
        return Request("GET", ["network-ceiling"], lambda body: json.loads(body).get("ceiling"))

    @call
    def delete_network_ceiling(self) -> Request[None]:
        return Request("DELETE", ["network-ceiling"], nothing)

    @call
    def set_secret(self, name: str, *, hosts: Sequence[str], headers: Mapping[str, str]) -> Request[Secret]:
        """Stores or replaces headers for the sandboxes that name them in `__secrets`."""
        body = {"hosts": hosts, "headers": headers}
        return Request("PUT", _secret_path(name), member("secret"), body=body)

    @call
    def list_secrets(self) -> Request[list[Secret]]:
        return Request("GET", ["secrets"], member("secrets"))

    @call
    def delete_secret(self, name: str) -> Request[Secret]:
        return Request("DELETE", _secret_path(name), member("secret"))

    @call
    def list_connections(
        self,
        session: SessionLike,
        *,
        verdict: Verdict | None = None,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> Request[ConnectionPage]:
        """A page of what a session reached or was denied, also after it has ended."""
        query = {"verdict": verdict, "limit": limit, "cursor": cursor}
        return in_session(
            session, lambda id: Request("GET", ["sessions", id, "connections"], json.loads, query=query)
        )

    @call
    def list_ports(self, session: SessionLike) -> Request[list[ListeningPort]]:
        """The TCP ports on which something listens."""
        return in_session(session, lambda id: Request("GET", ["sessions", id, "ports"], member("ports")))

    @call
    def wait_for_port(
        self, session: SessionLike, port: int, *, timeout: int | None = None
    ) -> Request[ListeningPort]:
        """Returns once something listens on the port."""
        path, body = ["ports", str(port), "wait"], given({"timeout": timeout})
        return in_session(
            session, lambda id: Request("POST", ["sessions", id, *path], member("port"), body=body)
        )

    @call
    def create_preview_link(
        self, sandbox: SandboxLike, port: int, *, lifetime: int | None = None
    ) -> Request[PreviewLink]:
        """A link that opens a private port's preview until it expires."""
        path = ["sandboxes", sandbox_name(sandbox), "preview-links"]
        return Request("POST", path, json.loads, body=given({"port": port, "lifetime": lifetime}))


def _secret_path(name: str) -> list[str]:
    return ["secrets", require_text(name, "a secret's name")]
