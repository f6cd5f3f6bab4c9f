"""Spreading work over a Dask cluster. Dask reruns the tasks of a worker that dies."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from neurodeploy.data.batches import BATCH_BYTES, Data
from neurodeploy.data.usercode import USER_MODULES
from neurodeploy.errors import NeurodeployError, missing_extra
from neurodeploy.support.progress import track

Answer = TypeVar("Answer")
CONNECT_S, ANSWER_S, WORKERS_S = 10, 30, 60  # docs/data.md states them
PARTS = 64  # unless they would be larger than a batch


def over_parts(
    function: Callable[[Any, Data], Answer], shared: Any, data: Data, scheduler: str | None
) -> list[Answer]:
    """Returns `function(shared, part)` for each part of the data, in order."""
    fitting = BATCH_BYTES // data.sample(data.indices[0])[0].nbytes
    size = max(min(-(-len(data) // PARTS), fitting), 1)
    parts = [data.part(data.indices[start : start + size]) for start in range(0, len(data), size)]
    found = dict(track(spread_out(function, shared, parts, scheduler), "part", len(parts)))
    return [found[index] for index in range(len(parts))]


def spread_out(
    function: Callable[..., Answer], shared: Any, tasks: Sequence[Any], scheduler: str | None
) -> Iterator[tuple[int, Answer]]:
    """Yields each task's index and `function(shared, task)`, as the tasks finish."""
    if not scheduler:
        yield from ((index, function(shared, task)) for index, task in enumerate(tasks))
        return
    with missing_extra("cluster"):
        from distributed import Client, KilledWorker
        from distributed.client import ClosedClientError

    lost = (ClosedClientError, futures.CancelledError, asyncio.CancelledError)
    try:
        client = Client(scheduler, timeout=CONNECT_S, set_as_default=False)
        try:
            yield from _results(client, _pickled((function, shared)), tasks)
        finally:
            with suppress(TimeoutError):
                client.close(timeout=2)
    except (OSError, ValueError, ImportError, KilledWorker, *lost) as error:
        cause = "its scheduler was lost" if isinstance(error, lost) else error
        raise NeurodeployError(
            f"The cluster at {scheduler} failed: {cause}. Check that its scheduler and workers "
            "run, and that each worker has neurodeploy and the data at the same path."
        ) from error


def _results(client: Any, work: bytes, tasks: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    """Yields the results. It polls the scheduler, since Dask's waits never end if that hangs."""

    async def result(future: Any) -> Any:
        return await future

    # As a task and not scattered, so that it can be made again if its worker is lost.
    payload = client.submit(bytes, work, pure=False)
    waiting, running = enumerate(tasks), dict[futures.Future[Any], int]()
    while True:
        room = 2 * _threads(client) - len(running)  # more would only fill the scheduler's memory
        for index, task in islice(waiting, max(room, 0)):
            sent = client.submit(_run, payload, _pickled(task), pure=False)
            running[asyncio.run_coroutine_threadsafe(result(sent), client.loop.asyncio_loop)] = (
                index
            )
        if not running:
            return
        for done in futures.wait(running, 1, futures.FIRST_COMPLETED).done:
            yield running.pop(done), done.result()


def _threads(client: Any) -> int:
    """Returns the threads of all the workers, once there is a worker."""
    deadline = time.monotonic() + WORKERS_S
    while time.monotonic() < deadline:
        if client.scheduler is None:
            raise futures.CancelledError
        try:
            counts = client.sync(client.scheduler.ncores, callback_timeout=ANSWER_S)
        except TimeoutError:
            raise TimeoutError(f"its scheduler did not answer for {ANSWER_S} s") from None
        if counts:
            return sum(counts.values())
        time.sleep(0.2)
    raise TimeoutError(f"it had no worker for {WORKERS_S} s")


def _pickled(value: Any) -> bytes:
    """Pickles a value with the code of the user's own files, which a worker cannot import."""
    import cloudpickle

    for name in USER_MODULES & sys.modules.keys():
        cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        return cloudpickle.dumps(value)
    except TypeError as error:
        raise NeurodeployError(
            f"The work cannot be sent to a cluster ({error}). Drop --scheduler."
        ) from error


def _run(payload: bytes, task: bytes) -> Any:
    import cloudpickle

    function, shared = cloudpickle.loads(payload)  # each task its own, since engines hold state
    return function(shared, cloudpickle.loads(task))
