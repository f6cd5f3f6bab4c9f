import io
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from neurodeploy.support import progress as module
from neurodeploy.support.progress import progress, track


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def wait_for(self, text):
        deadline = time.monotonic() + 30
        while text not in self.getvalue():
            assert time.monotonic() < deadline, self.getvalue()
            time.sleep(0.005)

    @property
    def line(self):
        shown = ""
        for part in self.getvalue().split("\r"):
            shown = part + shown[len(part) :]
        return shown.strip()


@pytest.fixture
def stderr(monkeypatch):
    def use(stream, quiet_s=0.0):
        monkeypatch.setattr(module, "QUIET_S", quiet_s)
        monkeypatch.setattr(module, "REDRAW_S", 0.005)
        monkeypatch.setattr(sys, "stderr", stream)
        return stream

    return use


def test_nested_waits_share_a_line_that_an_error_clears_too(stderr, capsys):
    terminal = stderr(Terminal())
    with pytest.raises(KeyError), progress("Outer", 4) as advance, progress("in\x1b[2Jner"):
        advance(3)
        terminal.wait_for("Outer 3 of 4")
        terminal.wait_for(r"> in\x1b[2Jner")
        raise KeyError
    assert terminal.line == "" and capsys.readouterr().out == ""


@pytest.mark.parametrize("stream, quiet_s", [(io.StringIO, 0), (Terminal, 60)])
def test_a_pipe_and_a_short_wait_show_nothing(stderr, stream, quiet_s):
    written = stderr(stream(), quiet_s)
    with progress("Waiting"):
        time.sleep(0.3)
    assert written.getvalue() == ""


def test_threads_may_wait_at_once(stderr):
    terminal = stderr(Terminal())

    def work(name):
        return [terminal.wait_for("of 2") or each for each in track([1, 2], name)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, "abc")) == [[1, 2]] * 3
    assert terminal.line == ""
