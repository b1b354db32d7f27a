"""Teams, projects and keys."""

import json

from .._connection import call
from .._request import Request, given, member, members
from .._subjects import id_of
from ..records import Engine, Environment, Key, NewKey, Project, Quotas, Role, Team


class TeamCalls:
    @call
    def create_team(self, name: str) -> Request[Team]:
        return Request("POST", ["teams"], member("team"), body={"name": name})

    @call
    def list_teams(self) -> Request[list[Team]]:
        return Request("GET", ["teams"], member("teams"))

    @call
    def create_project(self, name: str, *, team: str | None = None) -> Request[list[Project]]:
        """Gives the project's three environments. `team` is a name or an id, by default the key's own."""
        return Request("POST", ["projects"], member("projects"), body=given({"name": name, "team": team}))

    @call
    def list_projects(self) -> Request[list[Project]]:
        """Every environment within the key's reach."""
        return Request("GET", ["projects"], member("projects"))

    @call
    def get_project(self) -> Request[Project]:
        """The project that the key belongs to."""
        return Request("GET", ["project"], member("project"))

    @call
    def update_project(
        self,
        project: str | Project | None = None,
        *,
        log_retention: int | None = None,
        default_engine: Engine | None = None,
        minimum_engine: Engine | None = None,
        default_idle_pause: int | None = None,
        quotas: Quotas | None = None,
    ) -> Request[Project]:
        """Changes the key's own project, or another environment that is within its reach."""
        path = ["project"] if project is None else ["projects", id_of(project, "a project")]
        engines = {"defaultEngine": default_engine, "minimumEngine": minimum_engine}
        durations = {"logRetention": log_retention, "defaultIdlePause": default_idle_pause}
        body = given({"quotas": quotas, **engines, **durations})
        return Request("PATCH", path, member("project"), body=body)

    @call
    def create_key(
        self,
        name: str,
        *,
        role: Role,
        team: str | None = None,
        project: str | None = None,
        environment: Environment | None = None,
        lifetime: int | None = None,
    ) -> Request[NewKey]:
        """By default it belongs where this client's key does, and expires when that does, if ever."""
        place = {"team": team, "project": project, "environment": environment}
        body = given({"name": name, "role": role, "lifetime": lifetime, **place})
        return Request("POST", ["keys"], members("key", "token"), body=body)

    @call
    def list_keys(self) -> Request[list[Key]]:
        """All the keys that this one manages, expired and revoked ones too."""
        keys: list[Key] = []

        def read(body: bytes) -> list[Key] | Request[list[Key]]:
            page = json.loads(body)
            keys.extend(page["keys"])
            cursor = page["pagination"]["next"]
            return keys if cursor is None else Request("GET", ["keys"], read, query={"cursor": cursor})

        return Request("GET", ["keys"], read)

    @call
    def revoke_key(self, key: str | Key) -> Request[Key]:
        return Request("DELETE", ["keys", id_of(key, "a key")], member("key"))
