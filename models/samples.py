"""Labelled samples, made when they are asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from neurodeploy.data.codings import encode_image
from neurodeploy.events.arrays import Size
from neurodeploy.ir import Array
from neurodeploy.models.recipe import Recipe

Sample = tuple[Array, Array]


@dataclass(frozen=True)
class Samples:
    """A data set whose `get(index, epoch)` draws any random coding or placement anew each epoch."""

    count: int
    get: Callable[[int, int], Sample]
    image: Callable[[int], Sample] | None = None  # for images: the picture before its coding
    # For the regressor, quicker than `get`: its frames' nonzero places and counts, and its label.
    listed: Callable[[int], tuple[Array, Array, Array]] | None = None
    notes: tuple[str, ...] = ()  # on what was left out
    sensor: Size | None = None  # if all of the user's recordings have the same
    files: Sequence[Path] = ()  # that the samples are made from
    labels: object = None  # as they were read from a labels file

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Sample]:
        return (self.get(index, 0) for index in range(self.count))

    def __getitem__(self, index: int) -> Sample:
        if not 0 <= index < self.count:
            raise IndexError(index)
        return self.get(index, 0)


def coded(
    recipe: Recipe,
    count: int,
    image: Callable[[int], Sample],
    varied: Callable[[int, int], Sample] | None = None,
) -> Samples:
    def get(index: int, epoch: int) -> Sample:
        picture, box = varied(index, epoch) if varied else image(index)
        return encode_image(picture, str(recipe.coding), recipe.steps, index + count * epoch), box

    return Samples(count, get, image)
