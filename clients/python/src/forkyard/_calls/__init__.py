"""Every call, described once for both clients."""

from .inspecting import InspectingCalls
from .state import StateCalls
from .storage import StorageCalls
from .teams import TeamCalls


class Calls(InspectingCalls, StateCalls, StorageCalls, TeamCalls):
    pass
