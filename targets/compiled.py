"""What a compiled program consists of, for the exports and the .ndp file."""

from dataclasses import dataclass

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

    @property
    def input_shape(self) -> Shape:
        return self.graph.input.shape

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.graph.output_names

    @property
    def period(self) -> int:
        """The steps after which a stream starts again from rest; 0 for never."""
        restarts = self.graph.answers_last or self.settings.fixed_steps
        return (self.settings.steps or 0) if restarts else 0
