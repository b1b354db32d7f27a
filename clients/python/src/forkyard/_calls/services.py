"""Commands that a sandbox keeps running."""

import json

from .._connection import call
from .._request import Request, member, nothing
from .._subjects import SandboxLike, sandbox_name, service_name
from ..records import Service, ServiceSpec


class ServiceCalls:
    @call
    def set_service(self, sandbox: SandboxLike, service: ServiceSpec) -> Request[Service]:
        """Adds a service, or replaces the one with its name. In a running sandbox it starts at once."""

        def read(body: bytes) -> Service:
            services: list[Service] = json.loads(body)["services"]
            [own] = (listed for listed in services if listed["name"] == service["name"])
            return own

        return Request("POST", _services_path(sandbox), read, body=service)

    @call
    def list_services(self, sandbox: SandboxLike) -> Request[list[Service]]:
        """This neither wakes nor resumes the sandbox."""
        return Request("GET", _services_path(sandbox), member("services"))

    @call
    def delete_service(self, sandbox: SandboxLike, service: str | Service) -> Request[None]:
        """Ends a service, and starts it no more."""
        return Request("DELETE", [*_services_path(sandbox), service_name(service)], nothing)


def _services_path(sandbox: SandboxLike) -> list[str]:
    return ["sandboxes", sandbox_name(sandbox), "services"]
