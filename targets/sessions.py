"""The back ends that run in the Lava worker."""

from collections.abc import Sequence

from neurodeploy.ir import Graph
from neurodeploy.targets.lava.session import Session


def open_session(backend: str, graph: Graph, watch: Sequence[str], period: int) -> Session:
    if backend == "netx":
        from neurodeploy.targets.netx.export import NetxSession

        return NetxSession(graph, watch, period)
    return Session(graph, watch, period)
