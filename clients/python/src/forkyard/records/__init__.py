"""What the server takes and gives: dictionaries, with the HTTP API's names and times in milliseconds."""

from .activity import *  # noqa: F403
from .cluster import *  # noqa: F403
from .explanation import *  # noqa: F403
from .history import *  # noqa: F403
from .inspecting import *  # noqa: F403
from .network import *  # noqa: F403
from .services import *  # noqa: F403
from .state import *  # noqa: F403
from .storage import *  # noqa: F403
from .teams import *  # noqa: F403
