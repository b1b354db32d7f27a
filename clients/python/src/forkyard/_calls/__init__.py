"""Every call, described once for both clients."""

from .activity import ActivityCalls
from .cluster import ClusterCalls
from .history import HistoryCalls
from .inspecting import InspectingCalls
from .lifecycle import LifecycleCalls
from .network import NetworkCalls
from .services import ServiceCalls
from .state import StateCalls
from .storage import StorageCalls
from .teams import TeamCalls


class Calls(
    ActivityCalls,
    ClusterCalls,
    HistoryCalls,
    InspectingCalls,
    LifecycleCalls,
    NetworkCalls,
    ServiceCalls,
    StateCalls,
    StorageCalls,
    TeamCalls,
):
    pass
