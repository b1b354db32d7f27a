"""Pausing, resuming and stopping."""

from .._connection import call
from .._request import Request, member
from .._subjects import VERCEL_SANDBOXES, SandboxLike, SessionLike, in_session, sandbox_name
from ..records import SandboxRecord


class LifecycleCalls:
    @call
    def pause(self, sandbox: SandboxLike) -> Request[SandboxRecord]:
        """Freezes its processes until `resume`, a command, a file call, a terminal or a visitor wakes it."""
        return Request("POST", ["sandboxes", sandbox_name(sandbox), "pause"], member("sandbox"))

    @call
    def resume(self, sandbox: SandboxLike, *, memory: bool | None = None) -> Request[SandboxRecord]:
        """Wakes a paused sandbox, or starts a stopped one from its current snapshot.

        `memory=False` starts it from the files alone, though the snapshot has memory.
        """
        path, query = [sandbox_name(sandbox)], {"resume": True, "__memory": memory}
        return Request("GET", path, member("sandbox"), query=query, prefix=VERCEL_SANDBOXES)

    @call
    def stop(self, session: SessionLike, *, memory: bool = False) -> Request[SandboxRecord]:
        """As the SDK's `stop`. `memory` keeps the processes for the next session, which needs `gvisor`."""

        def request(id: str) -> Request[SandboxRecord]:
            path, body = ["sessions", id, "stop"], {"__memory": memory}
            return Request("POST", path, member("sandbox"), body=body, prefix=VERCEL_SANDBOXES)

        return in_session(session, request)
