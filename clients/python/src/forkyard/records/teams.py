"""Teams, projects and keys."""

from typing import TypedDict


class Project(TypedDict):
    id: str
    name: str
    teamId: str
    logRetention: int
    """How long commands' output stays after their session ends."""
