"""The samples that a labels file names. `train` and every other command take them from here."""

import unicodedata
from pathlib import Path

import numpy as np

from neurodeploy.data import images, tracks
from neurodeploy.data.batches import Data
from neurodeploy.data.classes import numbered
from neurodeploy.data.folders import as_given, from_files
from neurodeploy.data.intake import EventFile, Intake
from neurodeploy.data.labels import SPLITS, Labels, Row
from neurodeploy.data.spool import Spool
from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import Size, with_sensor
from neurodeploy.events.reading import open_recording, options_for, read_recording
from neurodeploy.ir import Array
from neurodeploy.support.progress import track

MARGIN = 0.05  # of the width or height: an object may be labelled as it leaves the picture
Files = dict[Path, list[Row]]


def from_labels(labels: Labels, intake: Intake, split: str, insist: bool = False) -> Data:
    """Opens the rows of `split`, if the file has that column. `insist` demands that it has."""
    chosen = _chosen_split(labels, split, insist)
    files = {
        labels.path.parent / name: rows
        for name, rows in labels.rows.items()
        if not chosen or any(row.split == chosen for row in rows)
    }
    for path, rows in files.items():
        if not path.is_file():
            raise labels.refusal(rows[0], f"{path} does not exist. Paths start at the labels file.")
    if labels.metric == "accuracy":
        data = _classes(labels, files, intake)
    else:
        opened = track(as_given(list(files), intake), "Opening the labelled files")
        sizes = [_size(given, intake) for given in opened]
        for rows, size in zip(files.values(), sizes, strict=True):
            _check_inside(labels, rows, size)
        _check_pixels(labels, [row for rows in files.values() for row in rows])
        if labels.metric == "miou":
            data = _boxes(labels, files, sizes, intake)
        else:
            data = _windows(labels, files, sizes, intake, chosen)
        data.sensor = sizes[0] if len(set(sizes)) == 1 else None
    data.metric = labels.metric
    if chosen and len(labels.splits) > 1:
        data.remarks.insert(0, f"The {chosen} rows of {labels.path} give {len(data):,} samples.")
    return data


def _chosen_split(labels: Labels, split: str, insist: bool) -> str | None:
    present, wanted = labels.splits, SPLITS.get(split)
    if split == "all" or not (present or insist):
        return None
    if wanted == "test" and "test" not in present and not insist:
        wanted = "val"
    if wanted not in present:
        others = " or ".join(f"{labels.path}:{each}" for each in [*sorted(present), "all"])
        raise NeurodeployError(f"{labels.path} has no rows whose split is {split}. Give {others}.")
    return wanted


def _only_rows(labels: Labels, files: Files) -> list[Row]:
    for name, rows in labels.rows.items():
        if len(rows) > 1:
            raise labels.refusal(
                rows[1], f"{name} has a label in line {rows[0].line} already. Keep one of them."
            )
    return [row for (row,) in files.values()]


def _classes(labels: Labels, files: Files, intake: Intake) -> Data:
    _check_spelling(labels)
    remarks = list[str]()
    numbers = numbered((rows[0].values[0] for rows in labels.rows.values()), remarks)
    ys = [numbers[row.values[0]] for row in _only_rows(labels, files)]
    data = from_files(list(files), ys, intake)
    data.remarks = remarks
    return data


def _check_spelling(labels: Labels) -> None:
    """Refuses a slip such as Cat for cat, which would add a class and renumber the others."""
    firsts: dict[str, Row] = {}
    for row, *_ in labels.rows.values():
        plain = unicodedata.normalize("NFKC", name := row.values[0]).rstrip(".")
        first = firsts.setdefault(plain.casefold() if len(plain) > 1 else plain, row)
        if first.values != row.values:
            raise labels.refusal(
                row, f"'{name}' is '{first.values[0]}' in line {first.line}. Spell it in one way."
            )


def _boxes(labels: Labels, files: Files, sizes: list[Size], intake: Intake) -> Data:
    boxes = []
    for row, size in zip(_only_rows(labels, files), sizes, strict=True):
        xmin, ymin, xmax, ymax = row.values
        if xmin >= xmax or ymin >= ymax:
            raise labels.refusal(
                row,
                f"the box {_shown(row.values)} is inverted or empty. Give its top left corner, "
                "then its bottom right one.",
            )
        boxes.append(np.divide(row.values, size * 2).astype(np.float32))
    return from_files(list(files), boxes, intake)


def _windows(
    labels: Labels, files: Files, sizes: list[Size], intake: Intake, split: str | None
) -> Data:
    """Cuts each recording into windows, which wait in a spool so that it is read only once."""
    bin_us, steps = intake.binning(str(labels.path)).bin_us, intake.settings.steps
    if not bin_us or not steps:
        raise NeurodeployError(
            f"{labels.path} holds positions over time, so its recordings are cut into windows. "
            "Compile with --bin and --steps, which give their length."
        )
    spool, names, cutter = Spool(), [], tracks.Cutter(labels, bin_us, steps, split)
    options = options_for(list(files), intake.options)
    recordings = track(files.items(), "Cutting recordings into windows")
    for (path, rows), size, own in zip(recordings, sizes, options, strict=True):
        events = with_sensor(read_recording(path, own), size)
        for excerpt, places in cutter.windows(path, events, rows):
            y = (places / size).astype(np.float32)
            spool.append(excerpt, y[-1] if intake.answers_last else y)
            names.append(f"{path} from {excerpt.start_us} us")
    if not names:
        raise NeurodeployError(
            " ".join(
                [
                    f"{labels.path} leaves no window of {steps} steps of {bin_us} us.",
                    *cutter.notes(),
                    "Label a longer stretch, or use fewer steps.",
                ]
            )
        )
    data = Data(len(spool), spool.__getitem__, intake, names)
    data.remarks = cutter.notes()
    return data


def _size(given: Path | EventFile, intake: Intake) -> Size:
    """Returns the size of the image or the sensor, in whose pixels the labels are."""
    if isinstance(given, Path):
        return images.size_of(given)
    stated = open_recording(given.path, given.options).sensor
    if size := stated or intake.binning(str(given.path)).sensor:
        return size
    raise NeurodeployError(
        f"{given.path} does not state its sensor's size. Give --sensor WIDTHxHEIGHT."
    )


def _points(labels: Labels, rows: list[Row]) -> Array:
    """Returns the coordinates of each row, x and y in turn."""
    return np.array([row.values[1:] if labels.metric == "rmse" else row.values for row in rows])


def _check_inside(labels: Labels, rows: list[Row], size: Size) -> None:
    points = _points(labels, rows)
    top = np.resize(size, points.shape[1])
    outside = (np.abs(points - top / 2) > top / 2 + np.maximum(MARGIN * top, 1)).any(axis=1)
    if outside.any():
        raise labels.refusal(
            rows[outside.argmax()],
            f"{_shown(points[outside.argmax()])} lies far outside the {size[0]}x{size[1]} pixels "
            "of its file. Leave out such rows, or check the size and the order of the columns.",
        )


def _check_pixels(labels: Labels, rows: list[Row]) -> None:
    if (points := _points(labels, rows)).max() <= 1 and (points % 1).any():
        raise labels.refusal(rows[0], "the labels look like fractions of the size. Give pixels.")


def _shown(values: tuple[float, ...] | Array) -> str:
    return f"({', '.join(f'{each:g}' for each in values)})"
