"""When a network that runs on and on starts from rest, and when it is read.

Streams, every export and a recording that is given as DATA all ask here. docs/events.md states the
rule for users.
"""

from __future__ import annotations

from dataclasses import dataclass

from neurodeploy.data.settings import MAX_STEPS, Settings
from neurodeploy.errors import NeurodeployError, check_count
from neurodeploy.ir import Graph, Output
from neurodeploy.ir.outputs import POINT
from neurodeploy.support.wording import count_of

REGRESSIONS = ("rmse", "r2")  # the metrics of values that may change from step to step
MAX_GAP_US = 2_000_000  # the longest silence that a live stream or a device catches up on


@dataclass(frozen=True)
class Sampling:
    steps: int  # of a sample, which starts from rest; 0 for a network that never restarts
    read_once: bool = False  # after a sample's last step, and not at every step
    lacks_steps: bool = False  # it is scored on samples, but nobody has said how long they are

    @classmethod
    def of(cls, graph: Graph, settings: Settings, given: int | None = None) -> Sampling:
        """Returns the program's own rule, or the one for the `given` --sample-steps."""
        steps = own = settings.steps or 0
        if given is not None:
            if given != 0:
                check_count(given, "--sample-steps", MAX_STEPS)
            if settings.fixed_steps and given != own:
                raise NeurodeployError(
                    f"This program takes exactly {own} steps. Drop --sample-steps."
                )
            steps = int(given)
        elif _is_tracker(graph, settings):
            steps = 0
        lacks_steps = given is None and not own and settings.metric not in (None, *REGRESSIONS)
        return cls(steps, bool(steps) and graph.answers_last, lacks_steps)

    @property
    def read_every(self) -> int:
        return self.steps if self.read_once else 1

    def longest_gap_us(self, bin_us: int, wanted_us: int = MAX_GAP_US) -> int:
        """Returns the longest silence that is caught up on. A sample that has begun is always
        completed, so a silence within one is never too long."""
        return max(wanted_us, (self.steps or 1) * bin_us)

    def check_known(self) -> None:
        """Asks for the length of a sample, where events will come without end."""
        if self.lacks_steps:
            raise NeurodeployError(
                "This program is scored on samples that start from rest, but was compiled without "
                "their length. Give --sample-steps N, or 0 if it is never to restart."
            )

    def __str__(self) -> str:
        if not self.steps:
            return "It never restarts. For samples of N steps, give --sample-steps N."
        read = "after its last" if self.read_once else "at every step"
        return (
            f"A sample starts from rest every {count_of(self.steps, 'step')}, and is read {read}."
        )


def needs_every_step(output: Output) -> bool:
    """Returns whether the host has to add up or compare a device's steps to get the answer."""
    return any(each.is_over_time for each in output.host)


def is_read_once(output: Output) -> bool:
    """Returns whether a device holds the answer to a sample after its last step."""
    return output.answer != "each" and not needs_every_step(output)


def _is_tracker(graph: Graph, settings: Settings) -> bool:
    """Returns whether it follows values over time, so that its `steps` only cut windows."""
    if graph.answers_last or settings.fixed_steps or settings.coding:
        return False
    if settings.metric:
        return settings.metric in REGRESSIONS
    return set(POINT) <= set(graph.outputs[0].value_names)
