"""Carries out a `Request`, blocking or not, and turns a method that describes one into a method that does."""

import functools
import json
import os
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Iterator,
)
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, cast, overload

import anyio.to_thread
import httpx2

from ._request import Archive, ForkyardError, Request
from ._settings import parse_server, parse_token

P = ParamSpec("P")
T = TypeVar("T")

UPLOAD_CHUNK_BYTES = 1 << 20
# Builds and quiet commands hold their connections for long, and must not make other calls wait.
LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=20)


class Connection:
    def __init__(self, *, url: str | None = None, token: str | None = None) -> None:
        """The defaults are FORKYARD_URL, or else http://127.0.0.1:7440, and FORKYARD_TOKEN."""
        # A client that is given its transport leaves the environment's proxies alone.
        self._http = httpx2.Client(transport=httpx2.HTTPTransport(limits=LIMITS), **_options(url, token))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, request: Request[T]) -> T:
        step: T | Request[T] = request
        while isinstance(step, Request):
            if isinstance(step.upload, AsyncIterable):
                raise TypeError("Only AsyncForkyard can upload an asynchronous stream")
            content = None if step.upload is None else _chunks(step.upload)
            step = _result(step, self._http.request(**step.arguments(), content=content))
        return step

    def _stream(self, request: Request[Iterable[T]]) -> Generator[T, None, None]:
        with self._http.stream(**request.arguments()) as response:
            if not response.is_success:
                response.read()
                raise _refusal(response)
            for chunk in response.iter_bytes():
                yield from cast(Iterable[T], request.read(chunk))


class AsyncConnection:
    def __init__(self, *, url: str | None = None, token: str | None = None) -> None:
        """The defaults are FORKYARD_URL, or else http://127.0.0.1:7440, and FORKYARD_TOKEN."""
        transport = httpx2.AsyncHTTPTransport(limits=LIMITS)
        self._http = httpx2.AsyncClient(transport=transport, **_options(url, token))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _call(self, request: Request[T]) -> T:
        step: T | Request[T] = request
        while isinstance(step, Request):
            content = None if step.upload is None else _async_chunks(step.upload)
            step = _result(step, await self._http.request(**step.arguments(), content=content))
        return step

    async def _stream(self, request: Request[Iterable[T]]) -> AsyncGenerator[T, None]:
        async with self._http.stream(**request.arguments()) as response:
            if not response.is_success:
                await response.aread()
                raise _refusal(response)
            async for chunk in response.aiter_bytes():
                for item in cast(Iterable[T], request.read(chunk)):
                    yield item


class call(Generic[P, T]):
    """Decorates a method that gives a `Request`, so that it gives the result, or a coroutine of it."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Request[T]]) -> None:
        self._describe = describe
        self.__doc__ = describe.__doc__

    @overload
    def __get__(self, client: Connection, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, client: AsyncConnection, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        return self._describe if client is None else _bind(self._describe, client, client._call)


class stream(Generic[P, T]):
    """As `call`, for a method that gives a generator."""

    def __init__(self, describe: Callable[Concatenate[Any, P], Request[Iterable[T]]]) -> None:
        self._describe = describe
        self.__doc__ = describe.__doc__

    @overload
    def __get__(self, client: Connection, owner: type) -> Callable[P, Generator[T, None, None]]: ...
    @overload
    def __get__(self, client: AsyncConnection, owner: type) -> Callable[P, AsyncGenerator[T, None]]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        return self._describe if client is None else _bind(self._describe, client, client._stream)


def _bind(describe: Callable[..., Any], client: object, perform: Callable[[Any], Any]) -> Callable[..., Any]:
    bound = describe.__get__(client)
    return functools.wraps(bound)(lambda *args, **options: perform(bound(*args, **options)))


def _options(url: str | None, token: str | None) -> dict[str, Any]:
    server = parse_server(os.environ.get("FORKYARD_URL") if url is None else url)
    key = parse_token(os.environ.get("FORKYARD_TOKEN") if token is None else token)
    return {"base_url": str(server), "headers": {"authorization": f"Bearer {key}"}, "timeout": None}


def _chunks(archive: str | os.PathLike[str] | bytes | Iterable[bytes]) -> Iterator[bytes]:
    if isinstance(archive, str | os.PathLike):
        with open(archive, "rb") as file:
            yield from iter(lambda: file.read(UPLOAD_CHUNK_BYTES), b"")
    else:
        yield from [archive] if isinstance(archive, bytes) else archive


async def _async_chunks(archive: Archive) -> AsyncIterator[bytes]:
    if isinstance(archive, AsyncIterable):
        async for chunk in archive:
            yield chunk
    else:
        chunks = _chunks(archive)
        while (read := await anyio.to_thread.run_sync(next, chunks, None)) is not None:
            yield read


def _result(request: Request[T], response: httpx2.Response) -> T | Request[T]:
    if not response.is_success:
        raise _refusal(response)
    try:
        return request.read(response.content)
    except (KeyError, TypeError, ValueError) as error:
        raise _unexpected(response) from error


def _refusal(response: httpx2.Response) -> ForkyardError:
    try:
        error = json.loads(response.content)["error"]
        seconds = response.headers.get("retry-after")
        retry_after = None if seconds is None else int(seconds) * 1000
        return ForkyardError(response.status_code, error["code"], error["message"], retry_after)
    except (KeyError, TypeError, ValueError):
        return _unexpected(response)


def _unexpected(response: httpx2.Response) -> ForkyardError:
    host, status = response.url.netloc.decode("ascii"), response.status_code
    message = f"{host} answered {status}, but not as a Forkyard server does"
    return ForkyardError(status, "unexpected_reply", message)
