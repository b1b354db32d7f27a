"""A call as data: what to send and how to read the reply, with no input or output of its own."""

import json
import os
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Generic, TypeVar
from urllib.parse import quote

T = TypeVar("T")

Archive = str | os.PathLike[str] | bytes | Iterable[bytes] | AsyncIterable[bytes]


class ForkyardError(Exception):
    """The server's refusal. A failure to reach it is httpx2's own error, such as `ConnectError`."""

    def __init__(self, status: int, code: str, message: str, retry_after: int | None = None) -> None:
        super().__init__(status, code, message)
        self.status = status
        self.code = code
        self.message = message
        self.retry_after = retry_after
        """How long to wait before trying again, after a 429."""

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Request(Generic[T]):
    method: str
    path: Sequence[str]
    """The segments after the prefix."""
    read: Callable[[bytes], "T | Request[T]"]
    """Given the reply's body, or each piece of a stream. It gives the result, or the request to make next."""
    query: Mapping[str, str | int | bool | None] = field(default_factory=dict)
    body: Mapping[str, object] | None = None
    upload: Archive | None = None
    idempotency_key: str | None = None
    prefix: str = "/forkyard/v1"

    def arguments(self) -> dict[str, Any]:
        """For httpx2, but without the upload."""
        # Dots are escaped too, since httpx2 would resolve a name of `..`.
        segments = (quote(segment, safe="").replace(".", "%2E") for segment in self.path)
        content_type = "application/json" if self.upload is None else "application/x-tar"
        return {
            "method": self.method,
            "url": "/".join([self.prefix, *segments]),
            "params": given(self.query),
            "json": self.body,
            "headers": given({"content-type": content_type, "idempotency-key": self.idempotency_key}),
        }


def given(values: Mapping[str, object]) -> dict[str, object]:
    """Leaves out the options that the caller did."""
    return {name: value for name, value in values.items() if value is not None}


def member(name: str) -> Callable[[bytes], Any]:
    """Reads one member of a JSON object."""
    return lambda body: json.loads(body)[name]


def members(name: str, beside: str) -> Callable[[bytes], Any]:
    """Reads one member, an object, and moves the member beside it into it."""

    def read(body: bytes) -> Any:
        reply = json.loads(body)
        return {**reply[name], beside: reply[beside]}

    return read


def nothing(_body: bytes) -> None:
    """Reads a reply that says only that the call succeeded."""


def raw_bytes(chunk: bytes) -> Iterable[bytes]:
    """Reads a stream of plain bytes."""
    return [chunk]


class Lines:
    """Parses a stream that has one JSON value on each line that starts with `prefix`."""

    def __init__(self, prefix: bytes = b"") -> None:
        self._prefix = prefix
        self._partial = b""

    def feed(self, chunk: bytes) -> Iterator[Any]:
        *lines, self._partial = (self._partial + chunk).split(b"\n")
        values = (line.removeprefix(self._prefix) for line in lines if line.startswith(self._prefix))
        for record in map(json.loads, filter(bytes.strip, values)):
            if record.get("stream") == "error":
                raise ForkyardError(HTTPStatus.OK, record["data"]["code"], record["data"]["message"])
            yield record
