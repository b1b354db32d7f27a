"""Our client, noting the methods and routes that are used, and checking each result against its type."""

import typing
from collections.abc import Iterable

from forkyard import AsyncForkyard
from forkyard._calls import Calls
from shapes import assert_conforms

METHODS = {name for name in dir(Calls) if not name.startswith("_")}
CALLED = set()
REQUESTS = set()


class WatchedClient(AsyncForkyard):
    def __init__(self, **options):
        super().__init__(**options)
        self._http.event_hooks["request"].append(_note_request)

    def __getattribute__(self, name):
        method = super().__getattribute__(name)
        if name not in METHODS:
            return method
        CALLED.add(name)
        [kind] = typing.get_args(typing.get_type_hints(method)["return"])

        async def checked(*args, **options):
            result = await method(*args, **options)
            assert_conforms(result, kind, name)
            return result

        return method if typing.get_origin(kind) is Iterable else checked


async def _note_request(request):
    # Still encoded, since an image's name holds slashes.
    path = request.url.raw_path.decode().partition("?")[0]
    REQUESTS.add(f"{request.method} {path}")
