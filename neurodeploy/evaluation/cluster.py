"""Spreading work over a Dask cluster. Dask reruns the tasks of a worker that dies."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from neurodeploy.data.batches import Data
from neurodeploy.errors import NeurodeployError, missing_extra
from neurodeploy.evaluation.metrics import Metric
from neurodeploy.evaluation.scoring import Scores, score
from neurodeploy.program import Program

Result = TypeVar("Result")
CONNECT_S, WORKERS_S = 10, 60
MAX_PARTS = 64


def spread_out(
    function: Callable[..., Result], shared: Any, tasks: Sequence[Any], scheduler: str | None
) -> Iterator[tuple[int, Result]]:
    """`function(shared, task)` for each task: its index and its result, as each finishes."""
    if not scheduler:
        yield from ((index, function(shared, task)) for index, task in enumerate(tasks))
        return
    with missing_extra("cluster"):
        import cloudpickle
        from distributed import Client, KilledWorker, as_completed

    try:
        with Client(scheduler, timeout=CONNECT_S, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=WORKERS_S)
            # As a task and not scattered, so that it can be made again if its worker is lost.
            payload = client.submit(bytes, cloudpickle.dumps((function, shared)), pure=False)
            futures = {
                client.submit(_run, payload, task, pure=False): i for i, task in enumerate(tasks)
            }
            for future in as_completed(futures, loop=client.loop):
                yield futures[future], future.result()
    except (OSError, ValueError, KilledWorker) as error:
        raise NeurodeployError(
            f"The cluster at {scheduler} failed: {error}. Check that its scheduler and workers "
            "run, and that each worker has neurodeploy and the data at the same path."
        ) from error


def _run(payload: bytes, task: Any) -> Any:
    import cloudpickle

    function, shared = cloudpickle.loads(payload)  # each task its own, since engines hold state
    return function(shared, task)


def score_on_cluster(program: Program, data: Data, metric: Metric | None, scheduler: str) -> Scores:
    size = -(-len(data) // MAX_PARTS)
    parts = [data.indices[start : start + size] for start in range(0, len(data), size)]
    found = dict(spread_out(_score_part, (program, data, metric), parts, scheduler))
    scores = Scores()
    for index in range(len(parts)):
        scores.add(found[index])
    return scores


def _score_part(shared: tuple[Program, Data, Metric | None], indices: Sequence[int]) -> Scores:
    program, data, metric = shared
    return score(program, data.part(indices), metric, threads=1)
