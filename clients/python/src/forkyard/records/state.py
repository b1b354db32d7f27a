# Generated from docs/openapi.json by `make client-types`. Do not edit.
"""Sandboxes, snapshots and templates."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

from .services import ServiceSpec
from .teams import Engine


class SnapshotRecord(TypedDict):
    createdAt: int
    expiresAt: NotRequired[int]
    """Absent if it never expires."""
    held: NotRequired[bool]
    """Present, and true, while it can only be read and forked."""
    id: str
    memoryBytes: NotRequired[int]
    """Present if it keeps processes and memory, which take this much more."""
    origin: Literal["stop", "checkpoint", "fork"]
    """What it was taken for."""
    parentId: NotRequired[str]
    """The snapshot that its session started from."""
    recovered: NotRequired[bool]
    """Present, and true, if its disk was found after the host went down. Its last writes may be missing."""
    safe: NotRequired[bool]
    """In a cluster, whether it is in the bucket and so would outlast its node."""
    sizeBytes: int
    """An upper estimate of what it adds to its image."""
    sourceSessionId: str
    status: Literal["created", "deleted"]


class Resources(TypedDict):
    vcpus: NotRequired[int]


class Retention(TypedDict):
    """After each new snapshot of a sandbox, keep only its newest few."""

    count: int
    """From 1 to 10."""
    deleteEvicted: NotRequired[bool]
    """If false, the others return to the sandbox's `snapshotExpiration` instead."""
    expiration: NotRequired[int]
    """The lifetime of those kept."""


class GitSource(TypedDict):
    type: Literal["git"]
    depth: NotRequired[int]
    password: NotRequired[str]
    revision: NotRequired[str]
    """A branch, a tag or a commit."""
    url: str
    username: NotRequired[str]


class TarballSource(TypedDict):
    type: Literal["tarball"]
    url: str


class SnapshotSource(TypedDict):
    snapshotId: str
    type: Literal["snapshot"]


class CommandStep(TypedDict):
    args: NotRequired[Sequence[str]]
    command: str
    """Looked up on `PATH`. No shell is involved."""
    cwd: NotRequired[str]
    env: NotRequired[Mapping[str, str]]
    sudo: NotRequired[bool]
    timeout: NotRequired[int]
    """After this long the command's process group is killed."""


class StepFile(TypedDict):
    content: str
    mode: NotRequired[int]
    """420, which is 0644, by default."""
    path: str


class FilesStep(TypedDict):
    files: Sequence[StepFile]


class Template(TypedDict):
    createdAt: int
    hash: NotRequired[str]
    """Of the recipe and the image that it was built from."""
    name: str
    snapshotId: str
    """Give this as a sandbox's `source`."""


class BuiltTemplate(Template):
    built: bool
    """Whether this request ran the steps. Only when putting a template."""


SandboxSettingsBase = TypedDict(
    "SandboxSettingsBase",
    {
        "__engine": NotRequired[Engine],
        "__privatePorts": NotRequired[Sequence[int]],
        "__secrets": NotRequired[Sequence[str]],
        "__idlePause": NotRequired[int],
        "__services": NotRequired[Sequence[ServiceSpec]],
        "__wake": NotRequired[bool],
    },
)


class SandboxRecord(TypedDict):
    createdAt: int
    currentSessionId: str
    """The latest session, even once it has stopped."""
    currentSnapshotId: NotRequired[str]
    cwd: str
    engine: Engine
    expiresAt: NotRequired[int]
    """The running session's deadline."""
    forkedFrom: NotRequired[str]
    """The name of the sandbox that it is a fork of. If that was deleted, a newer one may have the name."""
    held: NotRequired[bool]
    """Present, and true, while it can only be read and forked."""
    idlePause: NotRequired[int]
    """Present if it is paused once nothing has used it for this long."""
    image: NotRequired[str]
    memory: int
    """In MiB."""
    name: str
    pausedAt: NotRequired[int]
    """Present while it is paused. Its status stays `running`."""
    persistent: bool
    runtime: NotRequired[str]
    secrets: NotRequired[list[str]]
    """The names of the project's secrets that it uses."""
    services: NotRequired[list[str]]
    """The names of its services."""
    status: Literal["running", "stopping", "stopped"]
    tags: NotRequired[dict[str, str]]
    timeout: int
    updatedAt: int
    vcpus: int
    wake: NotRequired[bool]
    """Present, and true, if a visitor of one of its previews resumes it."""


class SandboxSettings(SandboxSettingsBase):
    """A sandbox's settings, as Vercel's HTTP API names them."""

    persistent: NotRequired[bool]
    timeout: NotRequired[int]
    resources: NotRequired[Resources]
    env: NotRequired[Mapping[str, str]]
    tags: NotRequired[Mapping[str, str]]
    ports: NotRequired[Sequence[int]]
    """Each gets a preview that anyone with its address can open."""
    networkPolicy: NotRequired[Mapping[str, Any]]
    snapshotExpiration: NotRequired[int]
    keepLastSnapshots: NotRequired[Retention | None]
    """Null lifts the limit."""


class BuildSettings(SandboxSettings):
    runtime: NotRequired[str]
    image: NotRequired[str]
    source: NotRequired[GitSource | TarballSource | SnapshotSource]


class Recipe(TypedDict):
    """The steps that build a template."""

    sandbox: NotRequired[BuildSettings]
    """The sandbox that the steps run in."""
    steps: Sequence[FilesStep | CommandStep]
