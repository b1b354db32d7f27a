"""Images, and the disk space that the server takes."""

from collections.abc import Iterable

from .._connection import call, stream
from .._request import Archive, Request, member, members, piece
from .._subjects import SnapshotLike, snapshot_id, word
from ..records import Image, Pool, ShrunkPool


class StorageCalls:
    @stream
    def export_snapshot(self, snapshot: SnapshotLike) -> Request[Iterable[bytes]]:
        """A snapshot with its image, as an OCI archive."""
        return Request("GET", ["snapshots", snapshot_id(snapshot), "export"], piece)

    @call
    def import_image(self, name: str, archive: Archive) -> Request[Image]:
        """Imports an OCI archive, from a file's path, its bytes or a stream."""
        return Request("PUT", ["images", word(name, "an image's name")], member("image"), upload=archive)

    @call
    def list_images(self) -> Request[list[Image]]:
        return Request("GET", ["images"], member("images"))

    @call
    def get_pool(self) -> Request[Pool]:
        return Request("GET", ["pool"], member("pool"))

    @call
    def shrink_pool(self) -> Request[ShrunkPool]:
        """Gives unused space back to the host."""
        return Request("POST", ["pool", "shrink"], members("pool", "returnedBytes"))
