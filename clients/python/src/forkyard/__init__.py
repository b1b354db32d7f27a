"""The calls that Forkyard has and Vercel does not. Times and durations are in milliseconds."""

from ._calls import Calls
from ._connection import AsyncConnection, Connection
from ._request import ForkyardError

__all__ = ["AsyncForkyard", "Forkyard", "ForkyardError"]


class Forkyard(Calls, Connection):
    """A client whose calls block. Threads may share one."""


class AsyncForkyard(Calls, AsyncConnection):
    """A client whose calls are awaited, and whose streams are read with `async for`."""
