"""Images, and the disk space that the server takes."""

from collections.abc import Iterable

from .._connection import call, stream
from .._request import Archive, Request, member, members, raw_bytes
from .._subjects import SnapshotLike, require_text, snapshot_id
from ..records import Image, Login, Pool, Pull, RegistryLogin, SetAsideVolume, ShrunkPool


class StorageCalls:
    @stream
    def export_snapshot(self, snapshot: SnapshotLike) -> Request[Iterable[bytes]]:
        """A snapshot with its image, as an OCI archive."""
        return Request("GET", ["snapshots", snapshot_id(snapshot), "export"], raw_bytes)

    @call
    def import_image(self, name: str, archive: Archive) -> Request[Image]:
        """Imports an OCI or Docker archive for every project, from a file's path, its bytes or a stream."""
        return Request("PUT", _image_path("images", name), member("image"), upload=archive)

    @call
    def list_images(self) -> Request[list[Image]]:
        """The operator's images, and those that the project has pulled."""
        return Request("GET", ["images"], member("images"))

    @call
    def delete_image(self, name: str) -> Request[Image]:
        """Removes one of the operator's names. The image goes once nothing else has it."""
        return Request("DELETE", _image_path("images", name), member("image"))

    @call
    def alias_image(self, name: str, image: str) -> Request[Image]:
        """Points a name at an image that is on the server, for every project."""
        return Request("PUT", _image_path("image-aliases", name), member("image"), body={"image": image})

    @call
    def pull_image(self, reference: str, *, login: Login | None = None) -> Request[Image]:
        """Pulls for this project alone. `login` is used instead of the project's, and is not stored."""
        return Request("POST", ["pulls"], member("image"), body={"reference": reference, "login": login})

    @call
    def list_pulls(self) -> Request[list[Pull]]:
        """The project's pulls that are under way."""
        return Request("GET", ["pulls"], member("pulls"))

    @call
    def delete_pulled_image(self, reference: str) -> Request[Image]:
        return Request("DELETE", _image_path("pulled-images", reference), member("image"))

    @call
    def set_registry_login(self, registry: str, *, username: str, password: str) -> Request[RegistryLogin]:
        """Stores the login that all of the project's pulls from a registry use."""
        body = {"username": username, "password": password}
        return Request("PUT", _login_path(registry), member("login"), body=body)

    @call
    def list_registry_logins(self) -> Request[list[RegistryLogin]]:
        return Request("GET", ["registry-logins"], member("logins"))

    @call
    def delete_registry_login(self, registry: str) -> Request[RegistryLogin]:
        return Request("DELETE", _login_path(registry), member("login"))

    @call
    def get_pool(self) -> Request[Pool]:
        return Request("GET", ["pool"], member("pool"))

    @call
    def shrink_pool(self) -> Request[ShrunkPool]:
        """Gives unused space back to the host."""
        return Request("POST", ["pool", "shrink"], members("pool", "returnedBytes"))

    @call
    def list_set_aside_volumes(self) -> Request[list[SetAsideVolume]]:
        return Request("GET", ["pool", "volumes"], member("volumes"))

    @call
    def delete_set_aside_volume(self, volume_id: str) -> Request[SetAsideVolume]:
        return Request(
            "DELETE", ["pool", "volumes", require_text(volume_id, "a volume's id")], member("volume")
        )


def _image_path(kind: str, name: str) -> list[str]:
    return [kind, require_text(name, "an image's name")]


def _login_path(registry: str) -> list[str]:
    return ["registry-logins", require_text(registry, "a registry's host")]
