import numpy as np
import pytest
from recordings import as_csv, random_events

import neurodeploy as nd
from neurodeploy import backends
from neurodeploy.sim import reference
from neurodeploy.sim.session import Session


class Replaying(Session):
    """A whole back end: it answers by running the reference on its sample so far."""

    fed = ()

    def feed(self, frames):
        self.fed = [*self.fed, *frames]
        length = self.period or len(self.fed)
        samples = [np.array([self.fed[i : i + length]]) for i in range(0, len(self.fed), length)]
        traces = [reference.run(self.graph, each, self.watch).signals for each in samples]
        return [np.hstack(parts)[0, -len(frames) :] for parts in zip(*traces, strict=True)]


@pytest.fixture
def added(monkeypatch):
    row = backends.Backend(session=f"{__name__}:Replaying")
    monkeypatch.setitem(backends.BACKENDS, "replay", row)


def test_one_row_and_one_class_add_a_back_end(added, classifier, tracker, files, cli):
    program, x, y = classifier
    np.testing.assert_array_equal(program.run(x[:3], "replay").raw, program.run(x[:3]).raw)
    assert nd.validate(program, x, y, backend="replay").backend.identical
    np.testing.assert_array_equal(
        program.stream("replay").step(x[0, 0]), program.run(x[:1]).output[0, 0]
    )
    (files / "events.csv").write_text(as_csv(random_events(300)))
    ours, theirs = (
        cli("stream tracker.ndp events.csv --backend", b).out for b in ("sim", "replay")
    )
    assert ours == theirs and len(set(ours.splitlines())) > 5


def test_errors_offer_the_back_ends_of_the_table(added, classifier):
    with pytest.raises(nd.NeurodeployError, match=r"Choose sim, .*replay"):
        classifier[0].run(classifier[1], "chip")


@pytest.mark.parametrize("format", [n for n in backends.names("export") if n != "onnx"])
def test_an_export_refuses_an_option_of_another(classifier, format, tmp_path):
    with pytest.raises(nd.NeurodeployError, match=f"Drop --step, which the format {format}"):
        classifier[0].export(format, tmp_path / "out", step=True)
    assert not list(tmp_path.iterdir())
