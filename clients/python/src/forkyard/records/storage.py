# Generated from docs/openapi.json by `make client-types`. Do not edit.
"""Images and disk space."""

from typing import NotRequired, TypedDict


class Image(TypedDict):
    createdAt: int
    digest: str
    """Of its OCI manifest."""
    name: str
    pulled: bool
    """Whether the project pulled it, and has it to itself. The others are the operator's, for all projects."""
    sizeBytes: int
    """Of its layers, as they were imported or pulled."""


class Pull(TypedDict):
    """A pull that is under way."""

    downloadedBytes: int
    """Once that is all of them, they are being unpacked."""
    reference: str
    sizeBytes: int
    """Of its layers; 0 until the registry has said."""


class Login(TypedDict):
    password: str
    username: str
    """`<token>` if the password is one of Docker's identity tokens."""


class RegistryLogin(TypedDict):
    """A stored login, without its password."""

    expiresAt: NotRequired[int]
    """Given if the password is of a kind that stops working, such as Amazon ECR's."""
    registry: str
    updatedAt: int
    username: str


class Space(TypedDict):
    freeBytes: int
    sizeBytes: int


class Pool(TypedDict):
    disks: Space
    """Sandboxes' disks, snapshots and drives."""
    host: Space
    """The filesystem of the data directory."""
    hostReserveBytes: int
    """The pools do not grow into this much of the host's free space."""
    images: Space


class ShrunkPool(Pool):
    returnedBytes: int
    """What went back to the host."""


class SetAsideVolume(TypedDict):
    """A volume that start-up found in a pool, and that no record names and no crash explains."""

    id: str
    kind: str
    """`image`, `disk`, `snapshot`, `drive` or `version`."""
    sizeBytes: int
    """Some of this may be shared with other volumes."""
