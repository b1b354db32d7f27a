"""Teams, projects and keys."""

from .._connection import call
from .._request import Request, given, member
from ..records import Project


class TeamCalls:
    @call
    def get_project(self) -> Request[Project]:
        """The project that the key belongs to."""
        return Request("GET", ["project"], member("project"))

    @call
    def update_project(self, *, log_retention: int | None = None) -> Request[Project]:
        return Request("PATCH", ["project"], member("project"), body=given({"logRetention": log_retention}))
