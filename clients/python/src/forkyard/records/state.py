"""Sandboxes, snapshots and templates."""

from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, TypedDict

from .teams import Engine


class SandboxRecord(TypedDict):
    name: str
    status: Literal["running", "stopping", "stopped"]
    currentSessionId: str
    """The latest session, even once it has stopped."""
    currentSnapshotId: NotRequired[str]
    persistent: bool
    held: NotRequired[bool]
    forkedFrom: NotRequired[str]
    """The name of the sandbox that it is a fork of."""
    engine: Engine
    vcpus: int
    memory: int
    """In MiB."""
    runtime: NotRequired[str]
    image: NotRequired[str]
    cwd: str
    timeout: int
    tags: NotRequired[dict[str, str]]
    secrets: NotRequired[list[str]]
    """The names of the secrets that it uses."""
    createdAt: int
    updatedAt: int
    expiresAt: NotRequired[int]
    """The running session's deadline."""


class SnapshotRecord(TypedDict):
    id: str
    status: Literal["created", "deleted"]
    origin: Literal["stop", "checkpoint", "fork"]
    sourceSessionId: str
    parentId: NotRequired[str]
    recovered: NotRequired[bool]
    """Its disk was found after the host went down, so the last writes may be missing."""
    held: NotRequired[bool]
    safe: NotRequired[bool]
    """In a cluster, whether it is in the bucket and so would outlast its node."""
    sizeBytes: int
    createdAt: int
    expiresAt: NotRequired[int]
    """Absent if it never expires."""


class Resources(TypedDict, total=False):
    vcpus: int


class Retention(TypedDict):
    count: int
    expiration: NotRequired[int]
    deleteEvicted: NotRequired[bool]


# In a class's body, Python would mangle these names.
_Additions = TypedDict(
    "_Additions",
    {"__engine": Engine, "__privatePorts": Sequence[int], "__secrets": Sequence[str]},
    total=False,
)


class SandboxSettings(_Additions, total=False):
    """A sandbox's settings, as Vercel's HTTP API names them."""

    persistent: bool
    timeout: int
    resources: Resources
    env: Mapping[str, str]
    tags: Mapping[str, str]
    ports: Sequence[int]
    networkPolicy: Mapping[str, object]
    snapshotExpiration: int
    keepLastSnapshots: Retention | None


class GitSource(TypedDict):
    type: Literal["git"]
    url: str
    revision: NotRequired[str]
    depth: NotRequired[int]
    username: NotRequired[str]
    password: NotRequired[str]


class TarballSource(TypedDict):
    type: Literal["tarball"]
    url: str


class SnapshotSource(TypedDict):
    type: Literal["snapshot"]
    snapshotId: str


class BuildSettings(SandboxSettings, total=False):
    runtime: str
    image: str
    source: GitSource | TarballSource | SnapshotSource


class CommandStep(TypedDict):
    command: str
    args: NotRequired[Sequence[str]]
    cwd: NotRequired[str]
    env: NotRequired[Mapping[str, str]]
    sudo: NotRequired[bool]
    timeout: NotRequired[int]


class StepFile(TypedDict):
    path: str
    content: str
    mode: NotRequired[int]


class FilesStep(TypedDict):
    files: Sequence[StepFile]


class Recipe(TypedDict):
    steps: Sequence[CommandStep | FilesStep]
    sandbox: NotRequired[BuildSettings]
    """The sandbox that the steps run in."""


class Template(TypedDict):
    name: str
    snapshotId: str
    hash: NotRequired[str]
    """Of its recipe, if it was built from one."""
    createdAt: int


class BuiltTemplate(Template):
    built: bool
    """Whether this call ran the steps."""
