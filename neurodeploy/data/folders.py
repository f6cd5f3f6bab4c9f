"""A folder of recordings or images, with classes in its subfolders or boxes beside the images."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from neurodeploy.data import images
from neurodeploy.data.batches import Data
from neurodeploy.data.classes import is_number, numbered
from neurodeploy.data.intake import EventFile, Intake
from neurodeploy.data.labels import is_labels_file
from neurodeploy.errors import NeurodeployError
from neurodeploy.events.reading import ENDINGS, options_for


def as_given(paths: Sequence[Path], intake: Intake) -> list[Path | EventFile]:
    """Returns images by their paths, and recordings with the options that their formats take."""
    recordings = [path for path in paths if not images.is_image(path)]
    options = iter(options_for(recordings, intake.options) if recordings else [])
    return [path if images.is_image(path) else EventFile(path, next(options)) for path in paths]


def from_files(paths: Sequence[Path], labels: Sequence[Any], intake: Intake) -> Data:
    """Returns data in which each file is one sample, and is read when it is needed."""
    pairs = list(zip(as_given(paths, intake), labels, strict=True))
    return Data(len(pairs), pairs.__getitem__, intake, [str(path) for path in paths])


def from_folder(folder: Path, intake: Intake) -> Data:
    coded, remarks = intake.settings.coding is not None, list[str]()
    endings = images.SUFFIXES if coded else ENDINGS

    def samples(where: Path) -> list[Path]:
        return [each for each in _listed(where) if each.suffix.lower() in endings]

    if labelled := next(filter(is_labels_file, _listed(folder)), None):
        raise NeurodeployError(f"{folder} holds a labels file. Give that as DATA: {labelled}")
    found: list[tuple[Path, Any]] = [*images.with_boxes(folder)] if coded else []
    metric = "miou" if found else None
    if not found:
        inner = [path for path in _listed(folder) if path.is_dir()]
        if len(inner) == 1 and not samples(folder) and not samples(inner[0]):
            return from_folder(inner[0], intake)  # such as Train/
        classes = {each.name: samples(each) for each in inner}
        filled = [name for name, paths in classes.items() if paths]
        # An empty folder keeps its place among names, but beside numbers it is no class.
        numbers = numbered(filled if all(map(is_number, filled)) else classes, remarks)
        for name in sorted(filled, key=numbers.__getitem__):
            found += [(path, numbers[name]) for path in classes[name]]
    if not found:
        found, remarks = [(path, None) for path in samples(folder)], []
    if not found:
        raise NeurodeployError(
            f"{folder} holds no {'images' if coded else 'recordings'}, nor class folders of them. "
            "Give the folder whose subfolders are the classes; for images, compile with --coding."
        )
    data = from_files([path for path, _ in found], [label for _, label in found], intake)
    data.metric, data.remarks = metric, remarks
    return data


def _natural(path: Path) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]


def _listed(folder: Path) -> list[Path]:
    try:
        paths = [path for path in folder.iterdir() if not path.name.startswith((".", "__"))]
    except OSError as error:
        raise NeurodeployError(f"Cannot list {folder}: {error.strerror}.") from error
    return sorted(paths, key=_natural)
