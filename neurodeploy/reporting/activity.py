"""Recorded spikes and membranes as a figure."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neurodeploy.errors import NeurodeployError
from neurodeploy.ir import Array
from neurodeploy.layers import Record
from neurodeploy.program import Result
from neurodeploy.reporting.plots import FIXED, FLOAT, literal

TRACES = 3  # membranes that are drawn for a layer, unless the user chooses


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """Returns a PNG. Without it, Jupyter shows a figure only once pyplot has drawn one."""
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()


def plot(results: Sequence[Result], sample: int, neurons: Sequence[int] | None) -> Figure:
    """Draws a row for each layer that all results have recorded, with the first result on top."""
    names = [name for name in results[0].records if all(name in each.records for each in results)]
    if not names:
        raise NeurodeployError(
            "No layer was recorded to plot. Run with record=[...], and the same names each time."
        )
    made = _Figure((10, 2.4 * len(names)), layout="constrained")
    for name, (left, right) in zip(names, made.subplots(len(names), 2, squeeze=False), strict=True):
        runs = [_sample(each.records[name], sample) for each in results]
        chosen = _chosen(*runs[0], neurons, name)
        for place in reversed(range(len(runs))):
            (spikes, membrane), colour = runs[place], (FIXED, FLOAT)[place]
            raster = {"marker": "|", "markersize": 5, "linestyle": ""}
            when, which = spikes.nonzero()
            beside = when + 0.25 * place  # so that neither hides the other
            left.plot(beside, which, color=colour, label=results[place].backend, **raster)
            for index, neuron in enumerate(chosen):
                style = {"linestyle": ":", "color": "black"} if place else {"color": f"C{index}"}
                label = None if place else f"neuron {neuron}"
                right.plot(membrane[:, neuron], label=label, zorder=2 + place, **style)
        steps, size = runs[0][0].shape
        left.set(title=f"{literal(name)}: spikes", ylabel="neuron", ylim=(-0.5, size - 0.5))
        left.yaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        if not any(spikes.any() for spikes, _ in runs):
            left.text(0.5, 0.5, "no spikes", ha="center", transform=left.transAxes)
        dotted = f" (dotted: {results[1].backend})" if len(results) > 1 else ""
        right.set(title=f"{literal(name)}: membrane{dotted}")
        for axes in left, right:
            _finish(axes, steps)
    return made


def _sample(record: Record, sample: int) -> tuple[Array, Array]:
    """Returns one sample's spikes and membranes, as (steps, neurons)."""
    samples, steps = record.membrane.shape[:2]
    if sample not in range(-samples, samples):
        raise NeurodeployError(f"sample is {sample!r}. Choose from 0 to {samples - 1}.")
    membrane = record.membrane[sample].reshape(steps, -1)
    if record.spikes is None:
        return np.zeros(membrane.shape, bool), membrane
    return record.spikes[sample].reshape(steps, -1), membrane


def _chosen(spikes: Array, membrane: Array, neurons: Sequence[int] | None, name: str) -> list[int]:
    """Returns the neurons to draw: by default those that fire most, or else move most."""
    if neurons is None:
        return sorted(np.lexsort((membrane.std(axis=0), spikes.sum(axis=0)))[-TRACES:].tolist())
    chosen, size = np.ravel(neurons).tolist(), spikes.shape[1]
    if not chosen or any(each not in range(size) for each in chosen):
        raise NeurodeployError(f"neurons is {chosen}. For '{name}', choose from 0 to {size - 1}.")
    return chosen


def _finish(axes: Any, steps: int) -> None:
    axes.set(xlabel="step", xlim=(-0.5, steps - 0.5))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(fontsize=8, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
