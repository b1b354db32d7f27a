"""`import forkyard.register` gives the Vercel SDK a Forkyard server and its key.

`forkyard wrap` carries this module and those that it imports into every Python program that it runs, so
they use only the standard library, as of Python 3.9, and import each other by relative names.
"""

import os

from ._redirect import placeholder_token, redirect
from ._settings import parse_server, parse_token, read_scope

_server = parse_server(os.environ.get("FORKYARD_URL"))
_token = parse_token(os.environ.get("FORKYARD_TOKEN"))
_scope = read_scope(_token, os.environ)

redirect(_server, _token)

# The SDK reads the first, and programs that pass credentials themselves usually read the rest.
# Any that were set are Vercel's own, which the server should never see.
for _name, _value in {
    "VERCEL_OIDC_TOKEN": placeholder_token(_token),
    "VERCEL_TOKEN": placeholder_token(_token),
    "VERCEL_TEAM_ID": _scope.team_id,
    "VERCEL_PROJECT_ID": _scope.project_id,
}.items():
    os.environ[_name] = _value
    # This keeps it from child processes, which may not be redirected, and leaves it in os.environ.
    os.unsetenv(_name)
os.environ.pop("VERCEL_OIDC_TOKEN_FILE", None)
