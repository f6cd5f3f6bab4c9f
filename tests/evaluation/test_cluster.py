"""A real Dask scheduler and worker, on loopback."""

import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import neurodeploy as nd
from neurodeploy.data.usercode import load_object
from neurodeploy.evaluation.cluster import spread_out

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster():
    """The worker's folder is not the test's, so it can import none of the user's files."""
    with ExitStack() as stack:

        def start(module, *arguments):
            command = [sys.executable, "-m", f"distributed.cli.{module}", *arguments]
            command += [
                "--host",
                "127.0.0.1",
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
            ]
            process = stack.enter_context(
                subprocess.Popen(
                    command, stderr=subprocess.PIPE, text=True, cwd=Path(__file__).parent
                )
            )
            stack.callback(process.kill)
            return process

        scheduler = start("dask_scheduler", "--port", "0")
        said = next(line for line in scheduler.stderr if "Scheduler at" in line)
        address = re.search(r"tcp://\S+", said)[0]
        yield address, scheduler, start("dask_worker", address, "--nthreads", "1", "--no-nanny")


@pytest.mark.parametrize(
    "victim, how, said",
    [
        (1, signal.SIGKILL, ""),
        (1, signal.SIGSTOP, "did not answer"),
        (2, signal.SIGKILL, "no worker"),
    ],
    ids=["killed scheduler", "frozen scheduler", "no worker left"],
)
def test_a_lost_cluster_is_refused_with_its_address(cluster, victim, how, said, monkeypatch):
    results = spread_out(lambda shared, task: time.sleep(0.05), None, range(999), cluster[0])
    next(results)
    for wait in "ANSWER_S", "WORKERS_S":
        monkeypatch.setattr(f"neurodeploy.evaluation.cluster.{wait}", 3)
    cluster[victim].send_signal(how)
    with pytest.raises(nd.NeurodeployError, match=f"{cluster[0]} failed: .*{said}"):
        list(results)


OWN = """
import numpy, torch
from own_helpers import right

class Opened(torch.utils.data.Dataset):
    def __init__(self):
        self.file = numpy.load("data.npz")  # which cannot be pickled
    def __len__(self):
        return 200
    def __getitem__(self, index):
        return self.file["x"][index], self.file["y"][index]

loader = torch.utils.data.DataLoader(Opened(), 16, sampler=range(150), collate_fn=list)

def share(output, y):
    return right(output, y).mean()
"""


def test_the_users_own_data_and_metric_reach_the_workers(cli, files, classifier, cluster):
    Path("own.py").write_text(OWN)
    Path("own_helpers.py").write_text("def right(o, y):\n    return o.sum(1).argmax(1) == y\n")
    for data in "own.py:Opened", "own.py:loader":
        options = {"metric": load_object("own.py:share", call=False), "higher_is_better": True}
        here, there = (
            nd.validate(classifier[0], data, scheduler=each, **options)
            for each in (None, cluster[0])
        )
        assert here.to_dict() == there.to_dict() and here.fixed_score > 0.9
