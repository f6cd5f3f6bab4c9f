import os
import signal
import socket
import subprocess
import sys
import time
import uuid

import numpy as np
import psutil
import pytest
from random_graphs import random_program, watched

import neurodeploy as nd
from neurodeploy.sim import reference
from neurodeploy.targets.lava import environment, session
from neurodeploy.targets.lava.session import LavaSession

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("seed", range(24))
def test_real_lava_equals_the_reference(seed):
    graph, x = random_program(seed, wide=4, long_cycles=False)
    names = watched(graph)
    found = LavaSession.run(graph, x, names).signals
    for name, theirs, ours in zip(
        names, found, reference.run(graph, x, names).signals, strict=True
    ):
        np.testing.assert_array_equal(theirs, ours, err_msg=name)


@pytest.fixture(autouse=True)
def mark_our_processes(monkeypatch):
    """Other runs have workers too, which these tests must neither count nor signal."""
    monkeypatch.setenv("STARTED_BY_TEST", uuid.uuid4().hex)


def workers():
    found = []
    for process in psutil.process_iter(["cmdline", "status", "environ"]):
        alive = process.info["status"] != psutil.STATUS_ZOMBIE
        mark = (process.info["environ"] or {}).get("STARTED_BY_TEST")
        ours = alive and mark == os.environ["STARTED_BY_TEST"]
        if ours and str(session.WORKER / "serve.py") in (process.info["cmdline"] or []):
            found.append(process)
    return found


def test_runs_in_a_row_leave_nothing_behind(classifier, monkeypatch):
    program, x, _ = classifier
    mapped, close = set(), LavaSession.close

    def note_shared_memory(running):
        mapped.update(m.path for each in workers() for m in each.memory_maps() if "psm_" in m.path)
        close(running)

    def held():
        return psutil.Process().num_fds(), len(workers()), sum(map(os.path.exists, mapped))

    monkeypatch.setattr(LavaSession, "close", note_shared_memory)
    before = held()
    for index in range(6):
        np.testing.assert_array_equal(
            program.run(x[index, None], "lava").raw, program.run(x[index, None]).raw
        )
    assert held() == before
    assert mapped


@pytest.mark.parametrize(
    "sent, cause", [(signal.SIGKILL, r"ended with \[-9"), (signal.SIGSTOP, "no step in 2 s")]
)
def test_a_process_that_dies_or_sticks_gives_an_error(classifier, sent, cause):
    program, x, _ = classifier
    running = LavaSession(program.integers, ["3"], 0)
    running.feed(x[0])
    running.patience_s = 2
    max(workers(), key=lambda process: process.pid).send_signal(sent)
    with pytest.raises(nd.NeurodeployError, match=cause):
        running.feed(x[0])
    assert not workers()


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_its_host(files, sent):
    command = [sys.executable, "-m", "neurodeploy", "simulate", "net.ndp", "data.npz"]
    deadline = time.monotonic() + 120
    with subprocess.Popen(
        [*command, "--backend", "lava"], cwd=files, stderr=subprocess.PIPE
    ) as host:
        while len(workers()) < 4:
            assert time.monotonic() < deadline and host.poll() is None
            time.sleep(0.02)
        host.send_signal(sent)
        assert b"Traceback" not in host.communicate(timeout=60)[1]
    assert not psutil.wait_procs(workers(), timeout=20)[1] or not workers()


def test_a_python_without_lava_is_named_as_the_cause(classifier, monkeypatch):
    monkeypatch.setenv(environment.OWN_PYTHON, sys.executable)
    with pytest.raises(nd.NeurodeployError, match="No module named 'lava'"):
        classifier[0].run(classifier[1][:1], "lava")


def test_an_exported_folder_checks_itself_without_neurodeploy(tracker, tmp_path):
    tracker.export("lava", tmp_path / "net")
    python = environment.lava_python()
    assert subprocess.run(
        [python, "-I", "-c", "import neurodeploy"], capture_output=True
    ).returncode

    command = [python, "-E", "net/run.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and ": 0 of 96 integers differ" in done.stdout


def test_two_first_runs_at_once_after_an_interrupted_one(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv(environment.OWN_PYTHON, raising=False)
    script = "from neurodeploy.targets.lava.environment import *; lava_python(); print(state())"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True, **pipes) as first:
        next(line for line in first.stderr if "installing" in line)
        os.killpg(first.pid, signal.SIGKILL)
    assert not environment.is_ready()
    both = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(2)]
    said = [each.communicate(timeout=600) for each in both]
    assert all(out.startswith("ready: lava-nc 0.10.0") for out, _ in said), said
    assert sum("fetching Python" in err for _, err in said) == 1


def test_without_a_network_the_error_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv(environment.OWN_PYTHON, raising=False)
    with socket.socket() as closed:  # bound, but not listening
        closed.bind(("127.0.0.1", 0))
        for name in "https_proxy", "HTTPS_PROXY":
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}")
        for name in "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        with pytest.raises(
            nd.NeurodeployError, match=r"Connect and try again.*NEURODEPLOY_LAVA_PYTHON"
        ):
            environment.lava_python()
