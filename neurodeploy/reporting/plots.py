"""A sweep as one figure, and what all figures share.

They use no global state of matplotlib's, and never read a name as mathematics.
"""

from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neurodeploy.data.tasks import METRICS
from neurodeploy.errors import printable
from neurodeploy.files import SIGNATURE, PathLike, writing
from neurodeploy.reporting.tables import joules
from neurodeploy.studies.sweep_table import SweepRow
from neurodeploy.version import __version__

FLOAT, FIXED, TRUTH = "#0072b2", "#d55e00", "#009e73"
Lines = Mapping[str, Sequence[tuple[float, float]]]
Values = Mapping[tuple[str, str], float | None]  # by the names of their row and column
ROW_INCHES, COLUMN_INCHES, LETTER_INCHES = 0.27, 0.62, 0.07
COST_INCHES = 4.2, 3.4
COSTS = {"counted_pj": "counted energy of one sample", "cores": "cores"}
LABEL_GAP = 0.06  # of the plot's height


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


def save(made: Figure, path: PathLike, command: str) -> None:
    """Saves a figure in the format of the path's ending, with the command in its metadata."""
    with writing(path) as partial:
        title = printable(f"{command} (version {__version__})")
        made.savefig(partial, dpi=110, metadata={"Title": title, "Creator": SIGNATURE})


def is_ours(path: Path, columns: Container[str]) -> bool:
    """Returns whether we saved a figure, given the columns of the table that it belongs to.

    Release 0.2.0 saved only PNG, did not sign it, and wrote no version into its tables.
    """
    is_unsigned = path.suffix == ".png" and "version" not in columns
    return is_unsigned or SIGNATURE.encode() in path.read_bytes()


def plot_sweep(rows: list[SweepRow]) -> Figure:
    """Draws the clean scores, what they cost, and the drop under each corruption."""
    names, clean = _Names(rows), [row for row in rows if not row["corruption"]]
    scores = {(names.model(row), f"{row['steps']} steps"): row["score"] for row in clean}
    tables = [_Table(f"{rows[0]['metric']} without corruption", scores, "Blues")]
    drops = {
        (f"{row['corruption']} {row['severity']}", names.cell(row)): row["drop"]
        for row in rows
        if row["corruption"]
    }
    tables += [_Table("relative drop (%) at each severity", drops, "Oranges")] if drops else []
    fixed = [row for row in clean if row["kind"] == "fixed"]
    costs = [key for key in COSTS if len({row[key] for row in fixed} - {None}) > 1]

    heights = [table.inches[1] for table in tables]
    heights[1:1] = COST_INCHES[1:] if costs else []
    width = max(COST_INCHES[0] * max(len(costs), 1.5), *(table.inches[0] for table in tables))
    made = Figure((width, sum(heights)), layout="constrained")
    parts = list(made.subfigures(len(heights), 1, False, height_ratios=heights).ravel())
    if costs:
        for axes, key in zip(
            parts.pop(1).subplots(1, len(costs), squeeze=False)[0], costs, strict=True
        ):
            _draw_costs(axes, [row for row in fixed if row[key]], key, names)
    for part, table in zip(parts, tables, strict=True):
        table.draw(part.subplots())
    return made


class _Names:
    """Short names for the cells, which say only what differs between them."""

    def __init__(self, rows: list[SweepRow]) -> None:
        self.varies = {key: len({row[key] for row in rows}) > 1 for key in ("program", "steps")}

    def model(self, row: SweepRow) -> str:
        kind = f"{row['weight_bits']}-bit" if row["kind"] == "fixed" else row["kind"]
        return f"{row['program']} {kind}" if self.varies["program"] else kind

    def cell(self, row: SweepRow) -> str:
        return self.model(row) + (f", {row['steps']} steps" if self.varies["steps"] else "")


class _Table:
    def __init__(self, title: str, values: Values, colours: str) -> None:
        self.title, self.colours = title, colours
        self.rows, self.columns = (list(dict.fromkeys(each)) for each in zip(*values, strict=True))
        self.values = np.array(
            [[values.get((r, c)) for c in self.columns] for r in self.rows], float
        )
        if len(self.columns) > max(len(self.rows), 10):  # a page grows downward
            self.rows, self.columns, self.values = self.columns, self.rows, self.values.T
        self.is_slanted = max(map(len, self.columns)) * LETTER_INCHES > COLUMN_INCHES

    @property
    def inches(self) -> tuple[float, float]:
        left, below = (
            max(len(literal(name)) for name in each) for each in (self.rows, self.columns)
        )
        return (
            COLUMN_INCHES * len(self.columns) + LETTER_INCHES * left + 0.5,
            ROW_INCHES * len(self.rows) + 0.7 + 0.5 * LETTER_INCHES * below * self.is_slanted,
        )

    def draw(self, axes: Any) -> None:
        shades = axes.imshow(self.values, self.colours, aspect="auto")
        low, high = shades.get_clim()
        shades.set_clim(low, 2 * high - low)  # the lighter half, on which black can be read
        for (row, column), value in np.ndenumerate(self.values):
            text = f"{value:.4g}" if np.isfinite(value) else ""
            axes.text(column, row, text, ha="center", va="center", fontsize=8)
        slant = {"rotation": 30, "ha": "right"} if self.is_slanted else {}
        axes.set_xticks(range(len(self.columns)), map(literal, self.columns), fontsize=8, **slant)
        axes.set_yticks(range(len(self.rows)), map(literal, self.rows), fontsize=8)
        axes.set_title(self.title, fontsize=10)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)


def _draw_costs(axes: Any, rows: list[SweepRow], key: str, names: _Names) -> None:
    """Draws score against cost, and names the cells that no cheaper one beats."""
    sign = 1 if METRICS[rows[0]["metric"]].higher_is_better else -1
    front: list[SweepRow] = []
    for row in sorted(rows, key=lambda each: (each[key], -sign * each["score"])):
        if not row["overflow"] and (not front or sign * (row["score"] - front[-1]["score"]) > 0):
            front.append(row)
    for some, style, colour in (rows, "o", "silver"), (front, "o-", FIXED):
        points = [row[key] for row in some], [row["score"] for row in some]
        axes.plot(*points, style, color=colour, markersize=4, drawstyle="steps-post")
    axes.margins(0.08, 0.1)
    middle, gap = np.mean(axes.get_xlim()), LABEL_GAP * np.ptp(axes.get_ylim())
    last = np.inf
    for row in reversed(front):
        if abs(row["score"] - last) > gap:
            side, last = 1 if row[key] < middle else -1, row["score"]
            axes.annotate(
                literal(names.cell(row)),
                (row[key], row["score"]),
                (5 * side, 4),
                textcoords="offset points",
                ha="left" if side > 0 else "right",
                fontsize=7,
                bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.5},
            )
    if key == "cores":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        axes.xaxis.set_major_formatter(lambda pj, _: joules(pj))
        axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.set(xlabel=COSTS[key], ylabel=rows[0]["metric"])
    axes.set_title("the best for its cost is orange", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
