"""What a target allows, read from TOML."""

import tomllib
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import PathLike, as_path, reading
from neurodeploy.serialization import from_plain

BUILT_IN = ("loihi2", "loihi2-stock", "cpu")


@dataclass(frozen=True)
class Cores:
    neurons: int
    memory_bytes: int
    per_chip: int
    chips: int
    axons: int = 16_000  # a profile that leaves these two out has Loihi 2's
    synapse_words: int = 12_000


@dataclass(frozen=True)
class Prices:
    accumulate_pj: float
    multiply_accumulate_pj: float
    neuron_update_pj: float


@dataclass(frozen=True)
class Board:
    """What a microcontroller has left for the C export."""

    flash_bytes: int
    ram_bytes: int


@dataclass(frozen=True)
class Profile:
    name: str
    weight_bits: int
    programmable_neurons: bool
    maximum_of_currents: bool
    long_cycles: bool
    max_delay: int
    cores: Cores | None = None
    energy: Prices | None = None
    board: Board | None = None

    def __post_init__(self) -> None:
        if not 2 <= self.weight_bits <= 16:
            raise ValueError("weight_bits must be from 2 to 16")
        if self.cores and min(astuple(self.cores)) < 1:
            raise ValueError("every figure under [cores] must be positive")
        if self.board and min(astuple(self.board)) < 1:
            raise ValueError("every figure under [board] must be positive")
        if self.energy and not min(astuple(self.energy)) >= 0:
            raise ValueError("no figure under [energy] may be negative")


def load_profile(target: PathLike) -> Profile:
    """A built-in profile by name, or the user's own by path."""
    if target not in BUILT_IN and not (as_path(target).is_file() or Path(target).suffix == ".toml"):
        raise NeurodeployError(
            f"There is no target '{target}'. Choose {', '.join(BUILT_IN)} or a .toml profile."
        )
    with reading(_path(target), "a target profile (TOML; see docs/targets.md)") as path:
        return from_plain(Profile, _settings(path), {})


def _path(target: PathLike) -> Path:
    return Path(__file__).with_name(f"{target}.toml") if target in BUILT_IN else Path(target)


def _settings(path: Path) -> dict[str, Any]:
    """A file's settings over those of its `base`."""
    own = {"name": path.stem} | tomllib.loads(path.read_text("utf-8-sig"))
    if (name := own.pop("base", None)) is None:
        return own
    if name not in BUILT_IN:
        raise ValueError(f"base must be one of {', '.join(BUILT_IN)}")
    base = _settings(_path(name))
    tables = {key: base.get(key, {}) | each for key, each in own.items() if isinstance(each, dict)}
    return base | own | tables
