"""What a compiled program consists of, for the exports and the .ndp file."""

from dataclasses import dataclass

from neurodeploy.data.sampling import Sampling
from neurodeploy.data.settings import Settings
from neurodeploy.ir import Array, Graph, Shape
from neurodeploy.targets.profiles.profile import Profile


@dataclass(frozen=True, eq=False, repr=False)
class Compiled:
    network: Graph  # the user's model, in floats: the baseline for parity
    graph: Graph  # in integers
    # Integer units for 1 in the model: of a population's weights, and of any other node's signal.
    scales: dict[str, Array]
    target: Profile
    weight_bits: int
    settings: Settings
    notes: tuple[str, ...] = ()
    tuned: Graph | None = None  # the floats behind `graph`, where fine-tuning has moved them
    name: str | None = None  # of the source: its file, or its module's class
    calibrated: bool | None = None  # files of format version 1 do not say
    checked_steps: int | None = None  # the longest run that was compared with the user's module
    source_notes: tuple[str, ...] = ()  # those of `notes` that are about the source
    tuned_on: Array | None = None  # the fingerprints of the samples that fine-tuning has seen
    multi_spike: tuple[str, ...] = ()  # layers that in the source may fire several times a step
    layout: str | None = None  # what a module's forward was found to take, in words

    @property
    def input_shape(self) -> Shape:
        return self.graph.input.shape

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.graph.output_names

    def sampling(self, sample_steps: int | None = None) -> Sampling:
        """Returns when it starts from rest, and when it is read."""
        return Sampling.of(self.graph, self.settings, sample_steps)
