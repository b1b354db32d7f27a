"""Images and disk space."""

from typing import NotRequired, TypedDict


class Image(TypedDict):
    name: str
    digest: str
    sizeBytes: int
    createdAt: int
    pulled: bool
    """Whether the project pulled it, and has it to itself."""


class Pull(TypedDict):
    reference: str
    sizeBytes: int
    """Of its layers; 0 until the registry has said."""
    downloadedBytes: int


class Login(TypedDict):
    username: str
    password: str


class RegistryLogin(TypedDict):
    registry: str
    username: str
    updatedAt: int
    expiresAt: NotRequired[int]
    """Given if the password is of a kind that stops working."""


class Space(TypedDict):
    sizeBytes: int
    freeBytes: int


class Pool(TypedDict):
    disks: Space
    """Sandboxes' disks, snapshots and drives."""
    images: Space
    host: Space
    """The filesystem of the data directory."""
    hostReserveBytes: int
    """The pools do not grow into this much of the host's free space."""


class ShrunkPool(Pool):
    returnedBytes: int


class SetAsideVolume(TypedDict):
    """A volume that start-up found in a pool, and that no record names and no crash explains."""

    id: str
    kind: str
    sizeBytes: int
