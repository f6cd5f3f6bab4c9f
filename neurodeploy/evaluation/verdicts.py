"""The three verdicts, and what the gate has found on its way to one."""

from dataclasses import dataclass, field
from typing import Literal

from neurodeploy.data.tasks import Metric

Verdict = Literal["pass", "fail", "inconclusive"]
POINTS = 1.0  # the usual tolerance of accuracy, mIoU or R²
PERCENT = 5.0  # of any other metric, or of an output that no label judges
MARGIN = 5  # times the tolerance: the loss that the samples must exclude
RISK = 0.01  # that chance fails any class or value of a sound output


@dataclass
class Findings:
    failures: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    harmed: list[int] = field(default_factory=list)  # the outputs that have failed

    @property
    def verdict(self) -> Verdict:
        return "fail" if self.failures else "inconclusive" if self.doubts else "pass"

    def fail(self, output: int, text: str) -> None:
        self.failures.append(text)
        self.harmed.append(output)

    def add(self, other: "Findings") -> None:
        for name, more in vars(other).items():
            getattr(self, name).extend(more)


def usual_tolerance(metric: Metric) -> float:
    return POINTS if metric.best else PERCENT


def how_many(needed: int | None) -> str:
    return f"About {needed:,} samples would settle it." if needed else "Give more samples."
