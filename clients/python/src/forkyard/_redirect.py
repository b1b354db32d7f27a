"""Sends this process's requests for Vercel's API to a Forkyard server instead.

The SDK reads no address from the environment, and a program may give it an address or an HTTP client of
its own. What every request passes through is the `send` of an httpx client, so that is what is replaced.
"""

from __future__ import annotations

import errno
import functools
import os
import re
from typing import Any

from ._imports import when_imported
from ._settings import Server

VERCEL_API_HOST = re.compile(r"(api\.)?vercel\.com\.?", re.IGNORECASE)
PREVIEW_HOST = re.compile(r"sb-[a-z0-9]+\.localhost\.?", re.IGNORECASE)


def placeholder_token(token: str) -> str:
    """The key without its signature. It is worth nothing, except that a redirected request gets the key."""
    return token.rpartition(".")[0] + ".forkyard"


def redirect(server: Server, token: str) -> None:
    for library in ("httpx2", "httpx"):
        when_imported(library, functools.partial(_redirect_clients, server, token))
    when_imported("socket", functools.partial(_change_lookups, server))
    _bypass_proxies(server)


def _redirect_clients(server: Server, token: str, httpx: Any) -> None:
    send, send_async = httpx.Client.send, httpx.AsyncClient.send
    address = httpx.URL(str(server))

    def rewrite(request: Any) -> Any:
        if VERCEL_API_HOST.fullmatch(request.url.host):
            request.url = request.url.copy_with(scheme=address.scheme, netloc=address.netloc)
            request.headers["host"] = address.netloc.decode("ascii")
        is_for_server = (request.url.scheme, request.url.netloc) == (address.scheme, address.netloc)
        if is_for_server and request.headers.get("authorization") == f"Bearer {placeholder_token(token)}":
            request.headers["authorization"] = f"Bearer {token}"
        return request

    @functools.wraps(send)
    def redirected(client: Any, request: Any, **options: Any) -> Any:
        return send(client, rewrite(request), **options)

    @functools.wraps(send_async)
    async def redirected_async(client: Any, request: Any, **options: Any) -> Any:
        return await send_async(client, rewrite(request), **options)

    httpx.Client.send, httpx.AsyncClient.send = redirected, redirected_async


def _change_lookups(server: Server, socket: Any) -> None:
    look_up = socket.getaddrinfo

    @functools.wraps(look_up)
    def getaddrinfo(host: bytes | str | None, *args: Any, **options: Any) -> Any:
        name = host.decode("latin-1") if isinstance(host, bytes) else host
        # Any other HTTP library would reach Vercel, so it fails instead.
        if name and VERCEL_API_HOST.fullmatch(name):
            message = f"Forkyard stands in for {name}, and redirects only httpx2 and httpx"
            raise PermissionError(errno.EACCES, message)
        # Browsers resolve previews under localhost themselves, and the system often does not.
        is_preview = name and PREVIEW_HOST.fullmatch(name)
        return look_up(server.host if is_preview else host, *args, **options)

    socket.getaddrinfo = getaddrinfo


def _bypass_proxies(server: Server) -> None:
    """A proxy that was meant for the internet must not be shown the key. httpx spares not even loopback."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in os.environ):
        return
    listed = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
    hosts = [host.strip() for host in listed.split(",") if host.strip()]
    if server.host not in hosts and "*" not in hosts:
        os.environ["no_proxy"] = ",".join([*hosts, server.host])
