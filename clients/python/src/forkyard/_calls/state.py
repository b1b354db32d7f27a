"""Forks, checkpoints, holds and templates."""

import json
from collections.abc import Sequence
from typing import Any

from .._connection import call
from .._request import Request, given, member, members
from .._subjects import (
    VERCEL_SANDBOXES,
    SandboxLike,
    SnapshotLike,
    Subject,
    require_text,
    sandbox_name,
    snapshot_id,
    subject_path,
)
from ..records import BuiltTemplate, Recipe, SandboxRecord, SandboxSettings, SnapshotRecord, Template


class StateCalls:
    @call
    def fork(
        self,
        sandbox: SandboxLike,
        *,
        name: str | None = None,
        live: bool | None = None,
        memory: bool | None = None,
        settings: SandboxSettings | None = None,
        idempotency_key: str | None = None,
    ) -> Request[SandboxRecord]:
        """Starts a new sandbox with the files of this one. Settings that are left out are inherited.

        With `live` they are a running sandbox's files as they are now, rather than its current snapshot.
        A repeat of the call with the same `idempotency_key` gives the same fork.

        `memory=True` takes the source's processes along, which implies `live` and needs `gvisor`. False takes
        the files alone from a snapshot that has memory. Such forks repeat their source's random state until
        they seed it anew; `/dev/forkyard-instance` changes in each before it runs.
        """
        names = None if name is None else [name]
        return Request(
            "POST",
            ["sandboxes", sandbox_name(sandbox), "forks"],
            lambda body: _forks(body)[0],
            body=given({"names": names, "live": live, "__memory": memory, "overrides": settings}),
            idempotency_key=idempotency_key,
        )

    @call
    def fork_many(
        self,
        sandbox: SandboxLike,
        which: int | Sequence[str],
        *,
        live: bool | None = None,
        memory: bool | None = None,
        settings: SandboxSettings | None = None,
        idempotency_key: str | None = None,
    ) -> Request[list[SandboxRecord]]:
        """Starts a number of forks, or one for each name, all from the same instant: all of them or none.

        The options are those of `fork`. With `memory` all the forks repeat their source's random state until
        they seed it anew; `/dev/forkyard-instance` changes in each before it runs.
        """
        path = ["sandboxes", sandbox_name(sandbox), "forks"]
        options = {"live": live, "__memory": memory, "overrides": settings}
        body = {"count" if isinstance(which, int) else "names": which, **options}
        return Request("POST", path, _forks, body=given(body), idempotency_key=idempotency_key)

    @call
    def checkpoint(
        self, sandbox: SandboxLike, *, expiration: int | None = None, memory: bool = False
    ) -> Request[SnapshotRecord]:
        """Snapshots a running sandbox without stopping it. An `expiration` of 0 means never.

        `memory` keeps its processes too, which needs `gvisor`. Sandboxes that start from such a snapshot
        repeat its random state until they seed it anew; `/dev/forkyard-instance` changes in each before it
        runs.
        """
        path = ["sandboxes", sandbox_name(sandbox), "checkpoints"]
        body = given({"expiration": expiration, "__memory": memory})
        return Request("POST", path, member("snapshot"), body=body)

    @call
    def rollback(
        self, sandbox: SandboxLike, snapshot: SnapshotLike, *, memory: bool | None = None
    ) -> Request[SandboxRecord]:
        """Makes a snapshot the sandbox's current one. A running sandbox is stopped, and started from it.

        `memory=False` starts it from the files alone, though the snapshot has memory.
        """
        path = ["sandboxes", sandbox_name(sandbox), "rollback"]
        body = given({"snapshotId": snapshot_id(snapshot), "__memory": memory})
        return Request("POST", path, member("sandbox"), body=body)

    @call
    def update_sandbox(self, sandbox: SandboxLike, settings: SandboxSettings) -> Request[SandboxRecord]:
        """Replaces the settings that are given, among them those that the SDK's `update` cannot send."""
        return Request(
            "PATCH", [sandbox_name(sandbox)], member("sandbox"), body=settings, prefix=VERCEL_SANDBOXES
        )

    @call
    def hold(self, subject: Subject) -> Request[SandboxRecord | SnapshotRecord]:
        """Keeps it as it is: it can only be read and forked. A running sandbox is stopped first."""
        return Request("PUT", subject_path(subject, "hold"), _sandbox_or_snapshot)

    @call
    def release(self, subject: Subject) -> Request[SandboxRecord | SnapshotRecord]:
        return Request("DELETE", subject_path(subject, "hold"), _sandbox_or_snapshot)

    @call
    def build_template(self, name: str, recipe: Recipe, *, memory: bool = False) -> Request[BuiltTemplate]:
        """Builds a template unless it already has this recipe, and waits for as long as that takes.

        `memory` starts the services after the steps and keeps every process, which needs `gvisor`. Sandboxes
        that start from such a template repeat its random state until they seed it anew;
        `/dev/forkyard-instance` changes in each before it runs.
        """
        body = {**recipe, "__memory": True} if memory else recipe
        return Request("PUT", _template_path(name), members("template", "built"), body=body)

    @call
    def set_template(self, name: str, snapshot: SnapshotLike) -> Request[Template]:
        """Names a snapshot, which then does not expire."""
        body = {"snapshotId": snapshot_id(snapshot)}
        return Request("PUT", _template_path(name), member("template"), body=body)

    @call
    def get_template(self, name: str) -> Request[Template]:
        return Request("GET", _template_path(name), member("template"))

    @call
    def list_templates(self) -> Request[list[Template]]:
        return Request("GET", ["templates"], member("templates"))

    @call
    def delete_template(self, name: str) -> Request[Template]:
        return Request("DELETE", _template_path(name), member("template"))


def _template_path(name: str) -> list[str]:
    return ["templates", require_text(name, "a template's name")]


def _forks(body: bytes) -> list[SandboxRecord]:
    return [fork["sandbox"] for fork in json.loads(body)["forks"]]


def _sandbox_or_snapshot(body: bytes) -> Any:
    reply = json.loads(body)
    return reply["sandbox" if "sandbox" in reply else "snapshot"]
