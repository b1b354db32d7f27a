"""The nodes of a cluster."""

from .._connection import call
from .._request import Request, member
from ..records import ClusterNode


class ClusterCalls:
    @call
    def list_nodes(self) -> Request[list[ClusterNode]]:
        """The nodes that hold a lease. A single server has none."""
        return Request("GET", ["nodes"], member("nodes"))
