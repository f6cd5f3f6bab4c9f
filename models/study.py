"""The localizer paper's tables and figures, for deployed programs, from one command."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.compiler import compile
from neurodeploy.data.codings import CODINGS
from neurodeploy.errors import check_choice, missing_extra
from neurodeploy.evaluation.energy import energy
from neurodeploy.files import PathLike, filling
from neurodeploy.models.checkpoint import load_twin
from neurodeploy.models.datasets import load_samples
from neurodeploy.models.localizer import BLOCKS
from neurodeploy.models.recipe import Recipe
from neurodeploy.models.samples import Samples
from neurodeploy.models.training import train
from neurodeploy.program import load
from neurodeploy.reporting import plots
from neurodeploy.studies.corruptions import EVENT_LEVELS, IMAGE_LEVELS
from neurodeploy.studies.sweep_table import PLOT_FORMATS, SweepRow, write_table
from neurodeploy.studies.sweeps import Grid, sweep
from neurodeploy.support.history import Provenance

TABLES = "1", "2", "2_margins", "3", "3_margins", "5"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Model:
    """One trained model, and its cells."""

    input: str  # a coding, or "events"
    recipe: Recipe
    baseline: float
    rows: list[SweepRow]
    rates: dict[str, float]  # spikes for each neuron, by block

    @property
    def label(self) -> str:
        return (
            self.input
            if self.recipe.spiking
            else f"ANN ({'images' if self.recipe.coding else 'events'})"
        )

    def clean(self, kind: str) -> SweepRow:
        return next(
            row for row in self.rows if row["kind"] in (kind, "ann") and not row["corruption"]
        )


def study(
    images: Recipe | None,
    events: Recipe | None,
    steps: Sequence[int],
    out: PathLike,
    scheduler: str | None = None,
    plot_format: str = "png",
    line: str = "neurodeploy study",
) -> dict[str, list[SweepRow]]:
    """Trains a model for each input and step count, and compiles and sweeps it. It resumes.

    As in the paper, noise and energy are measured at 8 steps, or else at the most that are given.
    `line` is the command, which the files state.
    """
    check_choice(plot_format, "--plot-format", PLOT_FORMATS)
    if images:
        with missing_extra("corruptions"):
            import imagecorruptions  # noqa: F401
    noisy_steps = 8 if 8 in steps else max(steps)
    recipes = [replace(images, coding=c, steps=t) for c in CODINGS for t in steps] if images else []  # type: ignore[arg-type]
    recipes += [replace(images, coding="trainable", steps=1, spiking=False)] if images else []
    recipes += (
        [replace(events, steps=t, bin_us=None, spiking=s) for s in (True, False) for t in steps]
        if events
        else []
    )
    files = [f"table{each}.csv" for each in TABLES]
    files += [f"figure{each}.{plot_format}" for each in range(4, 8)]
    with filling(out, files, _is_in_a_study) as folder:
        models = []
        for index, recipe in enumerate(recipes):
            log.info("Model %d of %d", index + 1, len(recipes))
            models.append(_measure(recipe, noisy_steps, folder, scheduler, plot_format))
        tables = _tables(models)
        made = {m.label: vars(Provenance(line, m.rows[0]["data"], m.recipe.seed)) for m in models}
        for name, rows in tables.items():
            write_table([row | made[row["input"]] for row in rows], folder / f"{name}.csv")
        for name, figure in _figures(models).items():
            plots.save(figure, folder / f"{name}.{plot_format}", line)
    return tables


def _is_in_a_study(path: Path) -> bool:
    head = path.with_name("table1.csv").read_text().partition("\n")[0]
    is_study = head.startswith("input,steps,miou,float_miou")
    return is_study and (path.suffix == ".csv" or plots.is_ours(path, head.split(",")))


def _measure(
    recipe: Recipe, noisy_steps: int, root: Path, scheduler: str | None, plot_format: str
) -> _Model:
    def folder_of(each: Recipe) -> Path:
        return (
            root
            / "models"
            / f"{each.coding or 'events'}-{each.steps}{'' if each.spiking else '-ann'}"
        )

    folder, held_out = folder_of(recipe), load_samples(recipe, train=False)
    trained = train(recipe, folder)
    data = Samples(len(held_out), _Pictures(held_out)) if recipe.coding else held_out
    noisy = recipe.steps == noisy_steps or (recipe.coding is not None and not recipe.spiking)
    corruptions = list(IMAGE_LEVELS if recipe.coding else EVENT_LEVELS) if noisy else []
    path, rates, floats = folder / "program.ndp", {}, []
    if recipe.spiking:
        # Each time, since the model may be new. The same program keeps its finished cells.
        compile(trained.path, calibrate=load_samples(recipe, train=True)).save(path)
        grid = Grid([path], corruptions=corruptions)
        floats = sweep(Grid([path], with_fixed=False, with_float=True), data, folder / "float.csv")
        blocks = defaultdict(list)
        for layer in energy(load(path), data, limit=64).layers:
            if layer.spikes_per_neuron:
                parts = layer.name.split(".")
                blocks[_block(recipe, int(parts[1])) if parts[0] == "blocks" else 1].append(
                    layer.spikes_per_neuron
                )
        rates = {str(block): float(np.mean(each)) for block, each in sorted(blocks.items())}
    else:  # the twin is fed its spiking sibling's data
        sibling = replace(
            recipe, spiking=True, steps=noisy_steps if recipe.coding else recipe.steps
        )
        grid = Grid(
            [folder_of(sibling) / "program.ndp"],
            corruptions=corruptions,
            anns=[load_twin(trained.path)],
            with_fixed=False,
        )
    rows = sweep(grid, data, folder / "sweep.csv", scheduler=scheduler)
    plots.save(plots.plot_sweep(rows), folder / f"sweep.{plot_format}", rows[0]["command"])
    return _Model(recipe.coding or "events", recipe, trained.baseline, rows + floats, rates)


@dataclass(frozen=True)
class _Pictures:
    samples: Samples

    def __call__(self, index: int, epoch: int) -> Any:
        assert self.samples.image
        return self.samples.image(index)


def _block(recipe: Recipe, index: int) -> int:
    """Returns a layer's block among the paper's five: the stem, and one for each resolution."""
    return 2 + int(np.searchsorted(np.cumsum(BLOCKS[recipe.depth]), index, "right"))


def _tables(models: list[_Model]) -> dict[str, list[SweepRow]]:
    tables: dict[str, list[SweepRow]] = defaultdict(list)
    for label in dict.fromkeys(model.label for model in models):
        best = max((m for m in models if m.label == label), key=lambda m: m.clean("fixed")["score"])
        scores = {"miou": best.clean("fixed")["score"], "float_miou": best.clean("float")["score"]}
        scores["margin"] = best.clean("fixed")["margin"]
        tables["table1"].append(
            {"input": label, "steps": best.recipe.steps, **scores, "mean_box": best.baseline}
        )
    for model in models:
        noisy = [row for row in model.rows if row["corruption"]]
        drops = {row["corruption"]: row["mean_drop"] for row in noisy}
        if drops:
            name = "table2" if model.recipe.coding else "table3"
            tables[name].append({"input": model.label, **drops})
            margins = {row["corruption"]: row["mean_drop_margin"] for row in noisy}
            tables[f"{name}_margins"].append({"input": model.label, **margins})
        if drops and model.recipe.spiking:
            used = {
                key[:-2] + "uj": model.clean("fixed")[key] / 1e6
                for key in ("ann_pj", "paper_pj", "counted_pj")
            }
            ratio = used["ann_uj"] / used["paper_uj"] if used["paper_uj"] else None
            tables["table5"].append({"input": model.label, **used, "ann_over_paper": ratio})
    return dict(sorted(tables.items()))


def _figures(models: list[_Model]) -> dict[str, Any]:
    scores, rates = defaultdict(list), dict[str, list[tuple[int, float]]]()
    drops: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for model in models:
        scores[model.label].append((model.recipe.steps, model.clean("fixed")["score"]))
        for row in model.rows:
            if row["corruption"]:
                drops[row["corruption"]][model.label].append((row["severity"], row["drop"] or 0))
                rates |= (
                    {model.label: [(int(k), v) for k, v in model.rates.items()]}
                    if model.rates
                    else {}
                )
    figures = {}
    for name, lines, x, y in (
        ("figure4", scores, "steps", "mIoU (%)"),
        ("figure7", rates, "block", "spikes for each neuron"),
    ):
        figures[name], (axes,) = plots.figure(1, 1, 6, 4)
        plots.draw_lines(axes, lines, x, y)
    for name, corruptions in ("figure5", IMAGE_LEVELS), ("figure6", EVENT_LEVELS):
        if drops.keys() & corruptions.keys():
            figures[name], panels = plots.figure(len(corruptions), 1, 3.4)
            for axes, corruption in zip(panels, corruptions, strict=True):
                plots.draw_lines(
                    axes, drops[corruption], "severity", "relative drop (%)", corruption
                )
    return figures
