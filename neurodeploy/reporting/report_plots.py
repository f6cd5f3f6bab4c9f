"""The figures of a parity report."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neurodeploy.ir import Array, Graph, Population
from neurodeploy.ir.graph import sources
from neurodeploy.reporting.plots import FIXED, FLOAT, TRUTH, figure, literal
from neurodeploy.support.wording import shape_text


def plot_graph(graph: Graph) -> Figure:
    """Draws the layers from top to bottom. Skips bow to the left, and feedback to the right."""
    made, (axes,) = figure(1, 1, 9, 0.28 * len(graph.nodes) + 0.4)
    place = {node.name: index for index, node in enumerate(graph.nodes)}
    for index, node in enumerate(graph.nodes):
        kind = type(node).__name__.lower()
        if isinstance(node, Population):
            kind = "non-spiking" if node.threshold is None else f"spiking, reset {node.kind.reset}"
        axes.plot(0, index, "o", color=FLOAT if isinstance(node, Population) else "grey", zorder=3)
        axes.text(
            0.08,
            index,
            f"{literal(node.name)}   {shape_text(node.shape)}, {kind}",
            va="center",
            fontsize=9,
        )
        for source, _ in sources(node):
            start, turn = place[source], np.linspace(0, np.pi, 24)
            bow = 0.03 if start >= index else -0.02 * (index - start - 1) ** 0.5
            ends = (start + 0.25, index - 0.25) if start >= index else (start, index)
            axes.plot(
                bow * np.sin(turn),
                np.interp(-np.cos(turn), (-1, 1), ends),
                color="grey",
                linewidth=1,
            )
    axes.set(xlim=(-0.15, 1), ylim=(len(graph.nodes) - 0.5, -0.5))
    axes.axis("off")
    return made


def plot_activity(layers: Mapping[str, Sequence[Array]]) -> Figure:
    """Draws each layer's spikes and membranes (steps, neurons), in float and in fixed point."""
    made = Figure((10, 1.9 * len(layers)), layout="constrained")
    grid = made.add_gridspec(len(layers), 2)
    for row, (name, (spikes, v, fixed_spikes, fixed_v)) in enumerate(layers.items()):
        # A neuron that always fires shows little, and one that never does shows nothing.
        either = spikes | fixed_spikes
        varied = np.lexsort((-v.std(axis=0), -either.sum(axis=0), -either.std(axis=0)))
        shown, neuron = np.sort(varied[:40]), int(varied[0])
        if either.any():
            raster = made.add_subplot(grid[row, 0])
            for each, colour, marker in (spikes, FLOAT, "|"), (fixed_spikes, FIXED, "_"):
                raster.plot(*np.nonzero(each[:, shown]), marker, color=colour, markersize=4)
            raster.set(xlim=(-0.5, len(v) - 0.5), ylim=(-0.5, len(shown) - 0.5), ylabel="neuron")
            raster.yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
            raster.set_title(f"{literal(name)}: its most varied neurons", fontsize=9)
        trace = made.add_subplot(grid[row, 1] if either.any() else grid[row, :])
        trace.plot(v[:, neuron], ".-", markersize=2, color=FLOAT, label="float")
        trace.plot(fixed_v[:, neuron], "--", color=FIXED, label="fixed point")
        trace.set_title(f"{literal(name)}: membrane of neuron {neuron}", fontsize=9)
    trace.legend(fontsize=7, frameon=False)
    for axes in made.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    made.supxlabel("step", fontsize=10)
    return made


def plot_predictions(
    pictures: Sequence[Array], answers: Mapping[str, Sequence[Array]], of_events: bool
) -> Figure:
    """Draws boxes (4,) or tracks (steps, 2), from 0 to 1, over each sample's summed input."""
    made, axes = figure(len(pictures), 1, 3, 3)
    styles = (FLOAT, "-"), (FIXED, "--"), (TRUTH, ":")
    for index, (each, picture) in enumerate(zip(axes, pictures, strict=True)):
        each.imshow(
            np.sqrt(np.abs(picture)) if of_events else picture,
            "Greys" if of_events else "gray",  # events are ink on paper; a photograph is light
            extent=(0, 1, 1, 0),
            aspect=picture.shape[0] / picture.shape[1],
        )
        for (label, found), (colour, dashes) in zip(answers.items(), styles, strict=False):
            points = found[index]
            if points.ndim == 1:  # around the box
                points = points[[[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]]
            each.plot(*points.T, color=colour, linestyle=dashes, linewidth=1.4, label=label)
        each.set(xticks=[], yticks=[], xlim=(0, 1), ylim=(1, 0))
        each.spines[:].set_visible(True)
    axes[0].legend(fontsize=7)
    return made


def plot_bars(names: Sequence[str], parts: Mapping[str, Sequence[float]], label: str) -> Figure:
    made, (axes,) = figure(1, 1, 9, 0.26 * len(names) + 1)
    left = np.zeros(len(names))
    for part, values in parts.items():
        axes.barh(range(len(names)), values, left=left, label=part)
        left += values
    axes.set(
        xlabel=label,
        yticks=range(len(names)),
        yticklabels=list(map(literal, names)),
        ylim=(len(names) - 0.5, -0.5),
    )
    axes.legend(fontsize=8, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return made
