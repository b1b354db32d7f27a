# Generated from docs/openapi.json by `make client-types`. Do not edit.
"""Teams, projects and keys."""

from typing import Literal, NotRequired, TypeAlias, TypedDict

Environment: TypeAlias = Literal["development", "preview", "production"]


Engine: TypeAlias = Literal["container", "gvisor", "microvm"]
"""From the weakest boundary to the strongest."""


Role: TypeAlias = Literal["read", "run", "admin", "owner", "operator"]
"""
Each role may do all that those before it may. Whatever the role, a key reaches the sandboxes of its
own environment alone.
"""


class Team(TypedDict):
    id: str
    name: str


class Usage(TypedDict):
    """What counts against each quota just now."""

    runningSandboxes: int
    startsPerMinute: int
    """Creates, forks and resumes in any 60 seconds."""
    storageBytes: int
    """Disks, snapshots, drives, pulled images, output and records together."""
    vcpus: int
    """Of the running sandboxes together."""


class Quotas(TypedDict):
    """In a project an absent quota is no limit. In a change it stays as it was, and None lifts it."""

    runningSandboxes: NotRequired[int | None]
    startsPerMinute: NotRequired[int | None]
    """Creates, forks and resumes in any 60 seconds."""
    storageBytes: NotRequired[int | None]
    """Disks, snapshots, drives, pulled images, output and records together."""
    vcpus: NotRequired[int | None]
    """Of the running sandboxes together. Memory follows from it."""


class Project(TypedDict):
    """One environment of a project. The three share a name, and nothing else."""

    defaultEngine: Engine
    """For sandboxes that name no engine."""
    defaultIdlePause: int
    """The `__idlePause` of new sandboxes that give none. 0 for never."""
    environment: Environment
    id: str
    logRetention: int
    """How long commands' output stays readable after its session has ended."""
    minimumEngine: Engine
    """No session starts behind a weaker one."""
    name: str
    quotas: Quotas
    teamId: str
    teamName: str
    usage: Usage


class Key(TypedDict):
    createdAt: int
    createdBy: NotRequired[str]
    """The id of the key that made it, or the subject of the OIDC token."""
    environment: Environment
    expiresAt: NotRequired[int]
    id: str
    name: str
    projectId: str
    projectName: str
    revokedAt: NotRequired[int]
    role: Role
    teamId: str
    teamName: str


class NewKey(Key):
    token: str
    """The secret. It is never shown again."""
