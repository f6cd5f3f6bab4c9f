import numpy as np
import pytest
from recordings import as_csv, random_events

import neurodeploy as nd
from neurodeploy.targets.c.session import find_compiler

pytestmark = pytest.mark.skipif(not find_compiler(), reason="there is no C compiler")


def test_it_runs_and_validates(classifier):
    program, x, y = classifier
    expected = program.run(x[:5]).raw
    assert np.ptp(expected)
    np.testing.assert_array_equal(program.run(x[:5], "c").raw, expected)
    assert nd.validate(program, x, y, backend="c").backend.identical


def test_it_streams(files, cli):
    (files / "events.csv").write_text(as_csv(random_events(300)))
    ours, theirs = (cli("stream tracker.ndp events.csv --backend", b).out for b in ("sim", "c"))
    assert ours == theirs and len(set(ours.splitlines())) > 5


@pytest.mark.parametrize(
    "compiler, said", [("no-such-compiler", "Install gcc or clang"), ("false", "did not build")]
)
def test_without_a_compiler_it_says_what_to_do(files, compiler, said, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(nd.NeurodeployError, match=said):
        nd.load(files / "net.ndp").run(np.ones((1, 3, 20)), "c")
