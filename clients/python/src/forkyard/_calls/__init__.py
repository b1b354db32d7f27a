"""Every call, described once for both clients."""

from .activity import ActivityCalls
from .cluster import ClusterCalls
from .history import HistoryCalls
from .inspecting import InspectingCalls
from .network import NetworkCalls
from .state import StateCalls
from .storage import StorageCalls
from .teams import TeamCalls


class Calls(
    ActivityCalls,
    ClusterCalls,
    HistoryCalls,
    InspectingCalls,
    NetworkCalls,
    StateCalls,
    StorageCalls,
    TeamCalls,
):
    pass
