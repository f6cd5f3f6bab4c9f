"""Figures. They use no global state of matplotlib's, and never read a name as mathematics."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neurodeploy.files import PathLike, writing
from neurodeploy.ir import Array, Graph, Population
from neurodeploy.ir.graph import sources

FLOAT, FIXED, TRUTH = "#0072b2", "#d55e00", "#009e73"
Lines = Mapping[str, Sequence[tuple[float, float]]]


def literal(name: Any) -> str:
    return str(name).replace("$", r"\$").lstrip("_")[-48:]


def figure(
    columns: int, rows: int = 1, width: float = 4.4, height: float = 3.2
) -> tuple[Figure, Any]:
    made = Figure((width * columns, height * rows), layout="constrained")
    axes = made.subplots(rows, columns, squeeze=False).ravel()
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return made, axes


def draw_lines(axes: Any, lines: Lines, x: str, y: str, title: str = "") -> None:
    for label, points in lines.items():
        axes.plot(*zip(*sorted(points), strict=True), "o-", markersize=4, label=literal(label))
    axes.set(xlabel=x, ylabel=y, title=title)
    axes.xaxis.get_major_locator().set_params(integer=True)
    if 0 < len(lines) <= 12:
        axes.legend(
            fontsize=7, frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2
        )


def plot_sweep(rows: list[dict[str, Any]]) -> Figure:
    by_steps, by_severity = defaultdict(list), defaultdict(list)
    several = len({row["steps"] for row in rows}) > 1
    for row in rows:
        model = (
            f"{row['program']} {row['weight_bits']}-bit"
            if row["kind"] == "fixed"
            else f"{row['program']} {row['kind']}"
        )
        if not row["corruption"]:
            by_steps[model].append((row["steps"], row["score"]))
        elif row["drop"] is not None:
            model += f" T={row['steps']}" * several
            by_severity[f"{model} {row['corruption']}"].append((row["severity"], row["drop"]))
    metric = rows[0]["metric"]
    lines = [(by_steps, "steps", metric), (by_severity, "severity", "relative drop (%)")]
    lines = [panel for panel in lines if panel[0]]
    labels = {"counted_pj": "counted energy (pJ a sample)", "cores": "cores"}
    costs = [key for key in labels if any(row[key] for row in rows)]
    count = len(lines) + len(costs)
    made, axes = figure(2, 2, 5.5, 4) if count == 4 else figure(count, 1, 5.5, 4)
    for each, panel in zip(axes, lines, strict=False):
        draw_lines(each, *panel)
    for each, key in zip(axes[len(lines) :], costs, strict=True):
        for row in rows:
            if row[key] and not row["corruption"]:
                each.plot(row[key], row["score"], "o", color=FIXED if row["pareto"] else "grey")
                each.annotate(
                    f" {row['weight_bits']}-bit, T={row['steps']}",
                    (row[key], row["score"]),
                    fontsize=7,
                )
        each.set(xlabel=labels[key], ylabel=metric, title="The Pareto front is orange")
        each.margins(0.15)
    return made


def plot_graph(graph: Graph) -> Figure:
    """Layers from top to bottom. Skips bow to the left, and feedback to the right."""
    made, (axes,) = figure(1, 1, 9, 0.28 * len(graph.nodes) + 0.4)
    place = {node.name: index for index, node in enumerate(graph.nodes)}
    for index, node in enumerate(graph.nodes):
        kind = type(node).__name__.lower()
        if isinstance(node, Population):
            kind = "non-spiking" if node.threshold is None else f"spiking, reset {node.reset}"
        axes.plot(0, index, "o", color=FLOAT if isinstance(node, Population) else "grey", zorder=3)
        axes.text(
            0.08,
            index,
            f"{literal(node.name)}   {'x'.join(map(str, node.shape))}, {kind}",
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
    """For each layer: spikes and membranes (steps, neurons), in float and then in fixed point."""
    made = Figure((10, 1.9 * len(layers)), layout="constrained")
    grid = made.add_gridspec(len(layers), 2)
    for row, (name, (spikes, v, fixed_spikes, fixed_v)) in enumerate(layers.items()):
        # A neuron that always fires shows as little as one that never does.
        either = spikes | fixed_spikes
        varied = np.argsort(-(either if either.any() else v).std(axis=0), kind="stable")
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


def plot_predictions(pictures: Sequence[Array], answers: Mapping[str, Sequence[Array]]) -> Figure:
    """Boxes (4,) or tracks (steps, 2), from 0 to 1, over each sample's summed input."""
    made, axes = figure(len(pictures), 1, 3, 3)
    styles = (FLOAT, "-"), (FIXED, "--"), (TRUTH, ":")
    for index, (each, picture) in enumerate(zip(axes, pictures, strict=True)):
        each.imshow(
            np.sqrt(np.abs(picture)),
            "Greys",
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


def save(made: Figure, path: PathLike) -> None:
    with writing(path) as partial:
        made.savefig(partial, dpi=110)
