"""Short ways to do what most tests do."""

import contextlib
import os
import uuid

import httpx2
import pytest
from vercel import sandbox as sdk

from surface import Surface

IS_ASYNC = sdk.__name__ == "vercel.sandbox"
SDK = Surface()

PRIVATE_URL = "https://secure.example/private/app.git/info/refs?service=git-upload-pack"
AUTHORIZATION = os.environ["E2E_AUTHORIZATION"]
WEB_SERVER = "http.createServer((_, response) => response.end('hello')).listen(3000)"


def unique(word):
    return f"{word}-{uuid.uuid4().hex[:8]}"


async def shell(runner, script, **options):
    """Runs a bash script that must succeed, and gives its output without the last newline."""
    done = await runner.run_process("bash", ["-c", script], capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.removesuffix("\n")


async def curl(runner, url):
    """What a sandbox gets from an address, or None."""
    done = await runner.run_process("curl", ["--fail", "--max-time", "60", url], capture_output=True)
    return done.stdout if done.returncode == 0 else None


def visit(url):
    return httpx2.get(url, follow_redirects=True, timeout=60)


@contextlib.contextmanager
def refused(status, code):
    """Expects the SDK to report this refusal."""
    with pytest.raises(sdk.SandboxApiError) as raised:
        yield
    assert (raised.value.status_code, raised.value.code) == (status, code)
