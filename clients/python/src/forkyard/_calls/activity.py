"""What a session is doing, and what it has used."""

import json

from .._connection import call
from .._request import Request, member
from .._subjects import SessionLike, in_session
from ..records import ProcessList, UsageSample


class ActivityCalls:
    @call
    def list_processes(self, session: SessionLike) -> Request[ProcessList]:
        """A running session's processes, those with the most memory first."""
        return in_session(session, lambda id: Request("GET", ["sessions", id, "processes"], json.loads))

    @call
    def get_usage(self, session: SessionLike) -> Request[list[UsageSample]]:
        """A session's use of CPU, memory, disk and network, oldest first."""
        return in_session(session, lambda id: Request("GET", ["sessions", id, "usage"], member("samples")))
