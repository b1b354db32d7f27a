"""Reads of commands, failures and files, which alter nothing and work also after a sandbox has stopped."""

import base64
import json
from collections.abc import Iterable
from typing import Any

from .._connection import call, stream
from .._request import Lines, Request, member, raw_bytes
from .._subjects import CommandLike, SandboxLike, Subject, command_ids, reference, sandbox_name, subject_path
from ..records import CommandRecord, Diff, Explanation, Listing, LogLine, OutputChunk, OutputEnd


class InspectingCalls:
    @call
    def get_command(self, command: CommandLike) -> Request[CommandRecord]:
        return Request("GET", _command_path(command), member("command"))

    @stream
    def logs(self, command: CommandLike) -> Request[Iterable[LogLine]]:
        """A command's output from its start to its end."""
        return Request("GET", [*_command_path(command), "logs"], Lines().feed)

    @stream
    def output(
        self, command: CommandLike, *, offset: int = 0, follow: bool = False
    ) -> Request[Iterable[OutputChunk | OutputEnd]]:
        """A command's output byte for byte, so far or with `follow` to its end, and then its record.

        `offset` is the number of bytes to leave out, counted over both streams together.
        """
        lines = Lines()
        path, query = [*_command_path(command), "output"], {"offset": offset, "follow": follow}
        return Request("GET", path, lambda chunk: map(_decoded, lines.feed(chunk)), query=query)

    @call
    def explain(self, sandbox: SandboxLike, *, command_id: str | None = None) -> Request[Explanation]:
        """Why a command of any of its sessions failed, or by default the last thing that went wrong."""
        path = ["sandboxes", sandbox_name(sandbox), "explanation"]
        return Request("GET", path, json.loads, query={"commandId": command_id})

    @call
    def get_explanation_bundle(
        self,
        sandbox: SandboxLike,
        *,
        command_id: str | None = None,
        arguments: bool = False,
        output: bool = False,
    ) -> Request[dict[str, Any]]:
        """An explanation as a report to share. It holds the command's arguments and output only if asked."""
        path = ["sandboxes", sandbox_name(sandbox), "explanation", "bundle"]
        return Request(
            "GET", path, json.loads, query={"commandId": command_id, "arguments": arguments, "output": output}
        )

    @call
    def diff(
        self, *, to: Subject, from_: Subject | None = None, path: str | None = None, patch: bool = True
    ) -> Request[Diff]:
        """The paths that differ, at or beneath `path`. `from_` is by default the image of `to`."""
        before = None if from_ is None else reference(from_)
        return Request(
            "GET",
            ["diff"],
            json.loads,
            query={"from": before, "to": reference(to), "path": path, "patch": patch},
        )

    @call
    def list_files(self, subject: Subject, path: str | None = None) -> Request[Listing]:
        return Request("GET", subject_path(subject, "files"), json.loads, query={"path": path})

    @call
    def read_file(self, subject: Subject, path: str) -> Request[bytes]:
        return Request("GET", subject_path(subject, "file"), bytes, query={"path": path})

    @stream
    def download_file(self, subject: Subject, path: str) -> Request[Iterable[bytes]]:
        return Request("GET", subject_path(subject, "file"), raw_bytes, query={"path": path})

    @stream
    def download_archive(self, subject: Subject, path: str) -> Request[Iterable[bytes]]:
        """A directory, as a tar.gz."""
        return Request("GET", subject_path(subject, "archive"), raw_bytes, query={"path": path})


def _command_path(command: CommandLike) -> list[str]:
    session, own = command_ids(command)
    return ["sessions", session, "commands", own]


def _decoded(record: Any) -> Any:
    return {**record, "data": base64.b64decode(record["data"])} if "data" in record else record
