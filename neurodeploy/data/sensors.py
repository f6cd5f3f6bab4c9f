"""The size of the sensor on which a data set's events lie, after its wrappers and transforms."""

from typing import Any

import numpy as np

from neurodeploy.data.intake import is_events
from neurodeploy.errors import NeurodeployError
from neurodeploy.events.arrays import Size, parse_size
from neurodeploy.events.binning import Binning

PROBES = 8  # a random transform may leave the events alone in one


def sensor_of(dataset: Any, binning: Binning, dtype: Any, label: Any) -> Size | None:
    """Returns the size of a data set's sensor, or None. `dtype` and `label` are one sample's."""
    size = parse_size(getattr(dataset, "sensor_size", None), "The data set's sensor_size")
    inner = getattr(dataset, "datasets", None) or [getattr(dataset, "dataset", None)]
    inner = [each for each in inner if hasattr(each, "__getitem__")] if type(inner) is list else []
    passed_on = [parse_size(getattr(each, "sensor_size", None), "sensor_size") for each in inner]
    if inner and size in (None, *passed_on):
        sizes = {sensor_of(each, binning, dtype, label) for each in inner}
        is_plain = size or _is_from(type(dataset).__getitem__, "torch", "tonic")
        if len(sizes) > 1 or not (is_plain or sizes <= {None, binning.sensor}):
            raise _unknown(f"what {type(dataset).__name__} wraps", "its sensor_size")
        size = sizes.pop()
    for name in "transform", "transforms":  # the second takes the label as well
        transform = getattr(dataset, name, None)
        is_inner = any(transform is getattr(each, name, None) for each in inner)
        if callable(transform) and not (is_inner and hasattr(dataset, "__getattr__")):
            size = _after(transform, size, binning, dtype, (label,) if name == "transforms" else ())
    return size


def _after(
    transform: Any, size: Size | None, binning: Binning, dtype: Any, more: tuple[Any, ...]
) -> Size | None:
    name = getattr(transform, "__name__", type(transform).__name__)
    factor = getattr(transform, "time_factor", 1)
    if name == "Downsample" and factor < 0.01 and (binning.bin_us or 0) * factor >= 1:
        raise NeurodeployError(
            f"Downsample's time_factor of {factor:g} changes the unit of time, but the program's "
            f"bins are {binning.bin_us} microseconds. Drop time_factor: the bins do its work."
        )
    if getattr(transform, "target_size", None) is not None:
        return parse_size(transform.target_size, f"The target_size of {name}")
    if name == "Compose":
        for each in transform.transforms:
            size = _after(each, size, binning, dtype, more)
        return size
    if not _is_from(type(transform), "tonic"):
        if (known := size or binning.sensor) and not _keeps(transform, known, dtype, more):
            raise _unknown(f"the transform {name}", "its target_size")
        return size
    if name == "CenterCrop":
        return parse_size(np.broadcast_to(transform.size, 2).tolist(), "CenterCrop's size")
    if name == "Downsample" and np.any(np.not_equal(transform.spatial_factor, 1)):
        if not (size := size or parse_size(transform.sensor_size, "Downsample's sensor_size")):
            raise _unknown("Downsample", "the data set's sensor_size")
        width, height = (np.subtract(size, 1) * transform.spatial_factor).astype(int) + 1
        return int(width), int(height)
    return size


def _keeps(transform: Any, size: Size, dtype: Any, more: tuple[Any, ...]) -> bool:
    """Returns whether events in the sensor's corners still span it after the user's function."""
    edges = (np.clip([0, 1, length - 2, length - 1], 0, length - 1) for length in size)
    times = [0, *np.geomspace(1, 10**6, 30).astype(int)]
    columns = dict(zip("txyp", np.meshgrid(times, *edges, [0, 1], indexing="ij"), strict=True))
    probe = np.zeros(columns["t"].size, dtype)
    for key in columns.keys() & set(dtype.names):
        probe[key] = columns[key].ravel()
    spans = [(key, length) for key, length in zip("xy", size, strict=True) if key in dtype.names]
    try:
        results = [transform(probe.copy(), *more) for _ in range(PROBES)]
        return all(
            is_events(events) and (events[key].min(), events[key].max()) == (0, length - 1)
            for events in ([each[0] for each in results] if more else results)
            for key, length in spans
        )
    except Exception:  # it may need real data, and then the size is asked for
        return False


def _is_from(thing: Any, *packages: str) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] in packages


def _unknown(after: str, attribute: str) -> NeurodeployError:
    return NeurodeployError(
        f"The size of the sensor cannot be known after {after}. Give --sensor WIDTHxHEIGHT, or in "
        f"Python set {attribute} to (width, height)."
    )
