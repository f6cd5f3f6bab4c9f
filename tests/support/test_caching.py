import gc
import weakref
from dataclasses import replace

import numpy as np

from neurodeploy.support.caching import cached_with_graph


def test_a_result_is_made_once_and_freed_with_its_graph(tracker):
    @cached_with_graph
    def made(graph, size):
        return np.zeros(size)

    graph = replace(tracker.integers)
    kept = weakref.ref(made(graph, 2))
    assert made(graph, 2) is kept() and len(made(graph, 3)) == 3
    assert made(tracker.integers, 2) is not kept()
    del graph
    gc.collect()
    assert kept() is None
