"""`import forkyard.register` gives the Vercel SDK a Forkyard server and its key.

`forkyard wrap` carries this module and those that it imports into every Python program that it runs, so
they use only the standard library, as of Python 3.10, and import each other by relative names.
"""

import os

from ._redirect import redirect
from ._settings import parse_server, parse_token, read_scope

_server = parse_server(os.environ.get("FORKYARD_URL"))
_token = parse_token(os.environ.get("FORKYARD_TOKEN"))
_scope = read_scope(_token)

redirect(_server)

# The SDK reads the first, and programs that pass credentials themselves usually read the rest.
# Any that were set are Vercel's own, which the server should never see.
os.environ["VERCEL_OIDC_TOKEN"] = _token
os.environ["VERCEL_TOKEN"] = _token
os.environ["VERCEL_TEAM_ID"] = _scope.team_id
os.environ["VERCEL_PROJECT_ID"] = _scope.project_id
os.environ.pop("VERCEL_OIDC_TOKEN_FILE", None)
