"""Teams, projects and keys."""

from typing import Literal, NotRequired, TypedDict

Environment = Literal["development", "preview", "production"]
Engine = Literal["container", "gvisor", "microvm"]
"""From the weakest boundary to the strongest."""
Role = Literal["read", "run", "admin", "owner", "operator"]
"""Each may do all that those before it may."""


class Team(TypedDict):
    id: str
    name: str


class Usage(TypedDict):
    runningSandboxes: int
    vcpus: int
    """Of the running sandboxes together."""
    startsPerMinute: int
    """Creates, forks and resumes in any 60 seconds."""
    storageBytes: int
    """Disks, snapshots, drives, pulled images, output and records together."""


class Quotas(TypedDict, total=False):
    """In a project an absent quota is no limit. In a change it stays as it was, and None lifts it."""

    runningSandboxes: int | None
    vcpus: int | None
    startsPerMinute: int | None
    storageBytes: int | None


class Project(TypedDict):
    """One environment of a project. The three share a name, and nothing else."""

    id: str
    name: str
    environment: Environment
    teamId: str
    teamName: str
    logRetention: int
    """How long commands' output stays after their session ends."""
    defaultEngine: Engine
    minimumEngine: Engine
    quotas: Quotas
    usage: Usage


class Key(TypedDict):
    id: str
    name: str
    role: Role
    teamId: str
    teamName: str
    projectId: str
    projectName: str
    environment: Environment
    createdAt: int
    createdBy: NotRequired[str]
    """The id of the key that made it, or the subject of the OIDC token."""
    expiresAt: NotRequired[int]
    revokedAt: NotRequired[int]


class NewKey(Key):
    token: str
    """The secret, which is never shown again."""
