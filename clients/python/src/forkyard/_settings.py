"""Reads the server's address and the key, and refuses what would not work."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

DEFAULT_URL = "http://127.0.0.1:7440"


class Server(NamedTuple):
    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


class Scope(NamedTuple):
    team_id: str
    project_id: str


def parse_server(text: str | None) -> Server:
    # The messages leave the value out, since it may hold a password.
    malformed = ValueError(f"FORKYARD_URL must be an http or https URL, such as {DEFAULT_URL}")
    try:
        url = urlsplit((text or "").strip() or DEFAULT_URL)
        port = url.port
    except ValueError:
        raise malformed from None
    if url.scheme not in ("http", "https") or not url.hostname:
        raise malformed
    server = Server(url.scheme, url.hostname, port or (443 if url.scheme == "https" else 80))
    if url.path.strip("/") or url.query or url.fragment or "@" in url.netloc:
        raise ValueError(f"FORKYARD_URL cannot have a path, query or user name: use {server}")
    return server


def parse_token(text: str | None) -> str:
    token = (text or "").strip()
    if not token:
        raise _bad_token("is not set")
    if not re.fullmatch(r"[\w-]+\.[\w-]+\.[\w-]+", token, re.ASCII):
        raise _bad_token("is not a JWT")
    return token


def read_scope(token: str, environment: Mapping[str, str]) -> Scope:
    """Unverified: judging the key is the server's job. The environment speaks for a token that names none."""
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return Scope(str(claims["owner_id"]), str(claims["project_id"]))
    except (KeyError, TypeError, ValueError):
        named = Scope(*(environment.get(name, "").strip() for name in ("FORKYARD_TEAM", "FORKYARD_PROJECT")))
    if not all(named):
        raise _bad_token(
            "is not a JWT with owner_id and project_id",
            " For an OIDC token that has neither, set FORKYARD_TEAM and FORKYARD_PROJECT.",
        )
    return named


def _bad_token(fault: str, alternative: str = "") -> ValueError:
    advice = "Use a key from your server, such as the file admin-token in its data directory."
    return ValueError(f"FORKYARD_TOKEN {fault}. {advice}{alternative}")
