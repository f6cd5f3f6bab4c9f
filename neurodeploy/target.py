"""What the compiler, the quantizer and `finetune` ask of a device, and the table of the devices."""

from __future__ import annotations

import sys
import tomllib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

from neurodeploy.data.settings import Settings
from neurodeploy.errors import NeurodeployError
from neurodeploy.files import PathLike, as_path, reading
from neurodeploy.ir import Array, Graph, Population
from neurodeploy.neurons.arithmetic import Arithmetic
from neurodeploy.serialization import from_plain

# Each name has a profile, NAME.toml, beside its class. A profile without a base gets the first
# class.
TARGETS = {
    "loihi2": "neurodeploy.targets.loihi.target:Loihi",
    "loihi2-stock": "neurodeploy.targets.loihi.target:Loihi",
    "cpu": "neurodeploy.targets.loihi.target:Loihi",
    "ice40-up5k": "neurodeploy.targets.verilog.target:Fpga",
    "ecp5-85f": "neurodeploy.targets.verilog.target:Fpga",
    "xylo-audio2": "neurodeploy.targets.xylo.target:Xylo",
    "xylo-audio3": "neurodeploy.targets.xylo.target:Xylo",
    "xylo-imu": "neurodeploy.targets.xylo.target:Xylo",
}

Scales = dict[str, Array]
Costs = dict[str, float]  # by kind, such as "flash"
FOOTPRINT = "neurodeploy.targets.c.footprint"


@dataclass(frozen=True)
class Prices:
    accumulate_pj: float
    multiply_accumulate_pj: float
    neuron_update_pj: float


@dataclass(frozen=True)
class Board:
    """The memory that a microcontroller has left for the C export."""

    flash_bytes: int
    ram_bytes: int


@dataclass(frozen=True, kw_only=True)
class Target(ABC):
    """A device. Its fields are the figures of its profile, and its class has the rules.

    A class must state its arithmetic. By default it holds every kind of neuron and any wiring.
    """

    name: str
    weight_bits: int
    energy: Prices | None = None
    board: Board | None = None

    # A function like `passes.quantize.quantize`, for a device whose scales follow other rules.
    quantizer: ClassVar[str] = ""
    # Whether its neurons are so unlike others that `finetune` must teach them a model anew.
    relearns: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not 2 <= self.weight_bits <= 16:
            raise ValueError("weight_bits must be from 2 to 16")
        if self.board and min(astuple(self.board)) < 1:
            raise ValueError("every figure under [board] must be positive")
        if self.energy and not min(astuple(self.energy)) >= 0:
            raise ValueError("no figure under [energy] may be negative")

    @property
    @abstractmethod
    def arithmetic(self) -> Arithmetic: ...

    @property
    def finer(self) -> str | None:
        """Returns a like target with freer scales, for the remedy in a note."""
        return None

    # `compile` calls these in turn, and quantizes after the second.

    def arranged(self, floats: Graph) -> Graph:
        """Returns the same function, with any work that suits the host better left to it."""
        return floats

    def refusals(self, floats: Graph) -> Iterator[str]:
        """Yields all that the device cannot compute, each with its remedy."""
        yield from ()

    def lowered(self, integers: Graph, scales: Scales) -> tuple[Graph, Scales]:
        """Returns the same function, restated in the kinds of neuron that the device holds."""
        return integers, scales

    def misfits(self, integers: Graph, weight_bits: int, settings: Settings) -> Iterator[str]:
        """Yields each limit of size that the program passes."""
        if self.board:
            yield from resolve_name(f"{FOOTPRINT}:misfits")(integers, settings, self)

    # The quantizer asks what `lowered` will need of a layer.

    def growth(self, node: Population) -> int:
        """Returns the factor by which the layer's integers may grow."""
        return 1

    def wraps_membrane(self, node: Population) -> bool:
        """Returns whether the layer's membrane may wrap, where its kind's would saturate."""
        return False

    def written(self, graph: Graph) -> Graph:
        """Returns a graph that `lowered` has made, with its neurons as the model wrote them."""
        return graph

    # `finetune` changes a model with these, and notes each change.

    def adapted(self, floats: Graph, to_zero: bool, notes: list[str]) -> Graph:
        """Returns the model with what the device lacks replaced. `to_zero` is --reset-to-zero."""
        if to_zero:
            raise NeurodeployError(f"Drop --reset-to-zero, which {self.name} does not take.")
        return floats

    def refits(self, node: Population) -> Iterator[tuple[Population, list[str]]]:
        """Yields the variants of a changed layer, each with its notes, from which the one that
        fires most as before is taken. The first is the layer as it is."""
        yield node, []

    def exponent_limit(self, to_zero: bool) -> float:
        """Returns the exponent past which the largest weights are to be clipped."""
        return float("inf")

    # To make a program fit, it asks what the device has, and what any program would take of it.

    @property
    def limits(self) -> Costs:
        return {"flash": self.board.flash_bytes, "ram": self.board.ram_bytes} if self.board else {}

    def costs(
        self, integers: Graph, weight_bits: int, settings: Settings, kinds: Collection[str]
    ) -> Costs:
        """Returns at least those of the `kinds` that it knows. Any program has a C export."""
        if not {"flash", "ram"} & set(kinds):
            return {}
        needs = resolve_name(f"{FOOTPRINT}:needs")(integers, settings)
        return {kind: total for kind, (total, _) in needs.items()}

    # Reports ask what a program costs.

    def mapping(self, integers: Graph, weight_bits: int) -> Any:
        """Returns how the program spreads over the device's cores, if it has any."""
        return None

    def counters(self, integers: Graph) -> dict[str, Callable[[Array], dict[str, int]]]:
        """Returns the maxima that the device computes in its own way, each with a function from
        its input (frames, size) to the counts of its operations."""
        return {}

    @staticmethod
    def subclass(name: str) -> type[Target]:
        """Returns the class that a stored program names."""
        for row in TARGETS.values():
            if row.endswith(f":{name}"):
                return resolve_name(row)
        raise ValueError(f"there is no target '{name}'")


def load_target(target: PathLike) -> Target:
    """Returns a built-in target by its name, or the user's own by the path of its profile."""
    if target not in TARGETS and not (as_path(target).is_file() or Path(target).suffix == ".toml"):
        raise NeurodeployError(
            f"There is no target '{target}'. Choose {', '.join(TARGETS)} or a .toml profile."
        )
    with reading(_path(target), "a target profile (TOML; see docs/targets.md)") as path:
        kind, figures = _profile(path, str(target))
        return from_plain(kind, figures, {})


def _path(target: PathLike) -> Path:
    if target not in TARGETS:
        return Path(target)
    module = sys.modules[resolve_name(TARGETS[str(target)]).__module__]
    return Path(str(module.__file__)).with_name(f"{target}.toml")


def _profile(path: Path, name: str) -> tuple[type[Target], dict[str, Any]]:
    """Returns a profile's class, and its figures over those of its `base`."""
    own = {"name": path.stem} | tomllib.loads(path.read_text("utf-8-sig"))
    if (base := own.pop("base", None)) is None:
        return resolve_name(TARGETS.get(name) or next(iter(TARGETS.values()))), own
    if base not in tuple(TARGETS):
        raise ValueError(f"base must be one of {', '.join(TARGETS)}")
    kind, given = _profile(_path(base), base)
    tables = {key: given.get(key, {}) | each for key, each in own.items() if isinstance(each, dict)}
    return kind, given | own | tables
