"""Recipes: everything that a training run needs, as TOML."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from neurodeploy.data.settings import Settings
from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import ReadOptions
from neurodeploy.events.binning import Binning
from neurodeploy.files import PathLike, as_path, reading
from neurodeploy.ir import Shape
from neurodeploy.serialization import from_plain

RECIPES = Path(__file__).with_name("recipes")
REGRESSOR_FRAME = (1, 144, 176)


@dataclass(frozen=True)
class Recipe:
    """The settings of a training run, which docs/models.md describes key by key."""

    model: Literal["regressor", "localizer"]
    data: Literal[
        "ball", "scenes", "digits", "ncaltech101", "pets", "recordings", "images", "filmed"
    ]
    steps: int
    epochs: int
    batch: int
    learning_rate: float | None = None  # found by a range test, if not given
    adam_betas: tuple[float, float] = (0.9, 0.999)
    anneal: bool = False
    weight_decay: float = 0.0
    bfloat16: bool = False
    start: str | None = None  # a trained model, whose weights are taken where they fit
    seed: int = 0
    # The data.
    path: str | None = None
    train_samples: int | None = None
    test_samples: int | None = None
    tuning: bool = False
    augment: bool = False
    sensor: tuple[int, int] | None = None
    reading: ReadOptions | None = None  # for recordings that are ambiguous
    bin_us: int | None = None
    binary: bool = True
    coding: Literal["rate", "ttfs", "phase", "saccades", "trainable"] | None = None
    # The regressor.
    hidden: int = 500
    recurrent: bool = False
    beta: float = 0.5
    knot_spacing: int = 0
    # The localizer.
    depth: int = 18
    width: int = 64
    size: int = 224
    spiking: bool = True
    rate_epochs: int = 0
    head_rate: float = 1.0

    def __post_init__(self) -> None:
        counts = (
            "steps",
            "epochs",
            "batch",
            "hidden",
            "width",
            "size",
            "train_samples",
            "test_samples",
        )
        for key in (*counts, "learning_rate", "head_rate"):
            if getattr(self, key) is not None and not getattr(self, key) > 0:
                raise ValueError(f"{key} must be positive")
        if self.depth not in (10, 18, 34) or self.hidden < 2 or self.size < 16 or self.seed < 0:
            raise ValueError(
                "depth is 10, 18 or 34, hidden 2 or more, size 16 or more, seed 0 or more"
            )
        if self.data != "recordings" and (self.model == "regressor") != (self.data == "ball"):
            raise ValueError(f"the {self.model} cannot learn from the data '{self.data}'")
        if self.data != "scenes" and (self.coding is not None) != (self.data in ("pets", "images")):
            raise ValueError("images need a coding, and events take none")
        if not 0 <= self.rate_epochs < self.epochs or not self.weight_decay >= 0:
            raise ValueError(
                "rate_epochs is 0 or more and less than epochs, weight_decay 0 or more"
            )
        if self.augment and self.data not in ("pets", "images"):
            raise ValueError("augment is for the data 'images' and 'pets'")
        if self.model == "regressor" and (self.rate_epochs or self.head_rate != 1 or self.bfloat16):
            raise ValueError("rate_epochs, head_rate and bfloat16 are for the localizer")
        if self.model == "regressor" and not self.bin_us:
            raise ValueError("the regressor needs bin_us")

    @property
    def frame(self) -> Shape:
        if self.model == "regressor":
            return REGRESSOR_FRAME
        return (1 if self.coding else 2, self.size, self.size)

    @property
    def binning(self) -> Binning:
        return Binning(self.frame, self.bin_us, self.sensor, self.binary)

    @property
    def settings(self) -> Settings:
        """Returns the settings that the compiled program gets."""
        return Settings(self.steps, self.metric, None if self.coding else self.binning, self.coding)

    def on(self, path: PathLike) -> "Recipe":
        """Returns the recipe with its data at `path`, which may be a labels file."""
        is_folder = as_path(path).is_dir() or not Path(path).suffix
        if self.data == "filmed" or (is_folder and self.data in ("digits", "ncaltech101", "pets")):
            return replace(self, path=str(path))
        return replace(self, path=str(path), data="images" if self.coding else "recordings")

    @property
    def metric(self) -> Literal["rmse", "miou"]:
        return "rmse" if self.model == "regressor" else "miou"


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.toml"))


def load_recipe(
    name: PathLike, changes: Sequence[str] = (), data: PathLike | None = None
) -> Recipe:
    """Loads a shipped recipe or a TOML file, with changes such as "hidden=50"."""
    if name not in recipe_names() and not as_path(name).exists():
        raise NeurodeployError(
            f"There is no recipe '{name}'. Choose {', '.join(recipe_names())} or a TOML file."
        )
    with reading(RECIPES / f"{name}.toml" if name in recipe_names() else name, "a recipe") as path:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    try:
        recipe = from_plain(Recipe, values | dict(map(_change, changes)), {})
        return recipe.on(place) if (place := data or recipe.path) else recipe
    except ValueError as error:
        raise NeurodeployError(f"Recipe {name}: {error}. See docs/models.md.") from error


def _change(text: str) -> tuple[str, Any]:
    key, _, value = (part.strip() for part in text.partition("="))
    try:
        return key, None if value == "none" else tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value  # a string without its quotes
