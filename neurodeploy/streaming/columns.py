"""The names of a stream's values, and which of them are places on the sensor."""

from dataclasses import replace
from math import prod

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import Size
from neurodeploy.ir import Array, Output
from neurodeploy.ir.outputs import BOX, POINT
from neurodeploy.program import Program

AXES = {name: "xy".index(name[0]) for name in POINT + BOX}


class ReadoutColumns:
    """The columns of a readout file. With `in_pixels`, places become the sensor's pixels."""

    def __init__(self, program: Program, in_pixels: bool) -> None:
        outputs = list(program.integers.outputs)
        if in_pixels and not any(AXES.keys() & _own_names(each) for each in outputs):
            outputs = _with_place_names(outputs, program.settings.metric)
        self.outputs = [_not_time(name) for name in program.output_names]
        self.named = [tuple(map(_not_time, each.value_names)) for each in outputs]
        self.values = [
            [_not_time(own) for own in _own_names(each)]
            or [f"{name}_{index}" for index in range(prod(each.shape))]
            for name, each in zip(self.outputs, outputs, strict=True)
        ]
        self.in_pixels = in_pixels

    def scaled(self, outputs: list[Array], sensor: Size) -> list[Array]:
        """Returns the outputs, each (readouts, *shape), with places in pixels if wanted."""
        if not self.in_pixels:
            return outputs
        factors = ([sensor[AXES[n]] if n in AXES else 1 for n in names] for names in self.values)
        return [
            each * np.array(factor, np.float32).reshape(each.shape[1:])
            for each, factor in zip(outputs, factors, strict=True)
        ]


def _own_names(output: Output) -> tuple[str, ...]:
    return output.value_names or ((output.name,) if output.name and prod(output.shape) == 1 else ())


def _not_time(name: str) -> str:
    return "t_us_" if name == "t_us" else name


def _with_place_names(outputs: list[Output], metric: str | None) -> list[Output]:
    """Returns the outputs, with names for the only one that can be a point or a box."""
    by_size = {len(names): names for names in (POINT, BOX)}
    fitting = [each for each in outputs if prod(each.shape) in by_size and not each.value_names]
    if len(fitting) != 1 or metric == "accuracy":
        raise NeurodeployError(
            "--pixels needs to know which values are places. Compile with --output-names "
            f"{','.join(POINT)} or {','.join(BOX)}, and with --outputs if there are several."
        )
    named = replace(fitting[0], value_names=by_size[prod(fitting[0].shape)])
    return [named if each is fitting[0] else each for each in outputs]
