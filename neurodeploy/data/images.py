"""Image files, and their Pascal VOC boxes."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import reading
from neurodeploy.ir import Array, Shape

SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def size_of(path: Path) -> tuple[int, int]:
    """Returns the width and height as a viewer shows them, from the header alone."""
    from PIL import ExifTags, Image

    with reading(path, "an image"), Image.open(path) as image:
        is_sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if is_sideways else image.size


def load_image(path: Path, shape: Shape) -> Array:
    """Returns the image upright, stretched to `shape` (channels, height, width), from 0 to 1."""
    from PIL import Image, ImageOps

    if len(shape) not in (2, 3) or (1, *shape)[-3] not in (1, 3):
        raise NeurodeployError(
            f"{path} is an image, but the program takes {shape}, not (1 or 3 channels, height, "
            "width). For a flat input, compile with --frame WIDTHxHEIGHT."
        )
    channels, height, width = (1, *shape)[-3:]
    with reading(path, "an image"), Image.open(path) as opened:
        ImageOps.exif_transpose(opened, in_place=True)  # phones store a photograph as it was held
        image: Image.Image = opened
        if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("L" if channels == 1 else "RGB")
        pixels = (
            np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), np.float32) / 255
        )
    return np.moveaxis(np.atleast_3d(pixels), 2, 0)


def as_unit_range(image: Array, place: str) -> Array:
    values = image / np.float32(255) if image.dtype == np.uint8 else image.astype(np.float32)
    if not 0 <= values.min() <= values.max() <= 1:
        raise NeurodeployError(f"{place} is an image, so it must hold uint8 or values from 0 to 1.")
    return values


def read_box(path: Path, image: Path) -> Array:
    """Returns the first object's box, from 0 to 1. VOC counts pixels from 1."""
    with reading(path, "a Pascal VOC annotation with a size and an object"):
        root = ElementTree.parse(path).getroot()
        size = [float(root.findtext(f"size/{key}", "")) for key in ("width", "height")]
        box = [
            float(root.findtext(f"object/bndbox/{key}", ""))
            for key in ("xmin", "ymin", "xmax", "ymax")
        ]
        if not (min(size) > 0 and box[0] <= box[2] and box[1] <= box[3]):
            raise ValueError(f"the box {box} in an image of {size} is not a box")
    if size[0] != size[1] and size_of(image) == (size[1], size[0]):
        raise NeurodeployError(
            f"{path} describes {image} on its side, as {size[0]:g}x{size[1]:g} pixels. Label the "
            "image upright, as a viewer shows it."
        )
    return np.clip((np.array(box) - [1, 1, 0, 0]) / (size * 2), 0, 1).astype(np.float32)


def annotations(folder: Path) -> list[Path]:
    return [path for path in _files(folder) if path.suffix.lower() == ".xml"]


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if not path.name.startswith("."))


def _nearest(namesakes: list[Path], image: Path) -> Path:
    """Returns the annotation whose folders are most like the image's."""
    gaps = [len(set(each.parent.parts) ^ set(image.parent.parts)) for each in namesakes]
    nearest, *tied = (each for each, gap in zip(namesakes, gaps, strict=True) if gap == min(gaps))
    if tied:
        raise NeurodeployError(f"Both {nearest} and {tied[0]} may describe {image}. Keep one.")
    return nearest


def with_boxes(folder: Path) -> list[tuple[Path, Array]]:
    """Returns the images in a folder's tree that have an annotation of their name in it."""
    boxes: dict[str, list[Path]] = {}
    for path in annotations(folder):
        boxes.setdefault(path.stem, []).append(path)
    return [
        (path, read_box(_nearest(boxes[path.stem], path), path))
        for path in _files(folder)
        if is_image(path) and path.stem in boxes and path.parent.name != "trimaps"
    ]
