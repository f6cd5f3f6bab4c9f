"""Events in general containers: HDF5, .npy and .npz."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.errors import NeurodeployError, missing_extra, taken_options
from neurodeploy.events.arrays import Columns, Packer, ReadOptions, Recording
from neurodeploy.events.binary import CHUNK, cut_off, records
from neurodeploy.events.column_order import infer_order, places_in
from neurodeploy.events.names import field_of, match_fields, stated_size, unit_of
from neurodeploy.files import hdf5_member, npy_header
from neurodeploy.ir import Array

MAX_MEMBERS = 10_000


def read_npy(path: Path, options: ReadOptions) -> Recording:
    with path.open("rb") as file:
        (shape, by_column, dtype), start = npy_header(file), file.tell()
    if dtype.hasobject or not _is_table(shape, dtype, options):
        raise NeurodeployError(
            f"{path} holds an array of shape {shape} and type {dtype}. Events are a structured "
            "array with the fields t, x, y and p, or a table with four columns."
        )

    def rows() -> Iterator[Array]:
        if by_column:
            yield from _slices(np.load(path, mmap_mode="r"))
            return
        row = np.dtype((dtype, shape[1:]))
        yield from records(path, start, row)
        if path.stat().st_size < start + shape[0] * row.itemsize:
            raise cut_off(path, path.stat().st_size)

    return _recording(_table_columns(rows(), options, path), _time_name(dtype), {}, options, path)


def read_npz(path: Path, options: ReadOptions) -> Recording:
    with np.load(path) as file:
        arrays = dict(file)
    name, time, chunks = _find(arrays, options, path)
    return _recording(chunks, time, _beside(name, arrays), options, path)


def read_hdf5(path: Path, options: ReadOptions) -> Recording:
    import h5py

    file = h5py.File(path, "r")
    try:
        arrays = _datasets(file, path)
        name, time, chunks = _find(arrays, options, path)
        facts = _beside(name, arrays)
        for holder in _holders(f"{name}/{time}".strip("/")):
            if holder in arrays or isinstance(file.get(holder or "/"), h5py.Group):
                facts |= file[holder or "/"].attrs
        recording = _recording(chunks, time, facts, options, path)
    except BaseException:
        file.close()
        raise

    def events() -> Iterator[Array]:
        with file:
            yield from recording.chunks

    return Recording(events(), recording.sensor)


def _datasets(file: Any, path: Path) -> dict[str, Any]:
    import h5py

    datasets, groups = {}, [file]
    for group in groups:
        for name in group:
            if not isinstance(group.get(name, getlink=True), h5py.SoftLink):
                member = hdf5_member(group, name)
                if isinstance(member, h5py.Dataset):
                    datasets[member.name.lstrip("/")] = member
                elif isinstance(member, h5py.Group):
                    groups.append(member)
            if len(datasets) + len(groups) > MAX_MEMBERS:
                raise NeurodeployError(
                    f"{path} has over {MAX_MEMBERS:,} members. Give a recording."
                )
    return datasets


def _load_filters(dataset: Any) -> None:
    """Loads the plug-ins to which HDF5 leaves some compression, such as DSEC's Blosc."""
    from h5py import h5z

    built_in = (*range(h5z.FILTER_RESERVED), h5z.FILTER_LZF)
    settings = dataset.id.get_create_plist()
    for code, *_ in map(settings.get_filter, range(settings.get_nfilters())):
        if code in built_in:
            continue
        with missing_extra("hdf5"):
            import hdf5plugin
        hdf5plugin.register(force=False)
        if not h5z.filter_avail(code):
            raise NeurodeployError(
                f"{dataset.file.filename} is compressed with HDF5's filter {code}, which is not "
                "installed. Save it with gzip, or set HDF5_PLUGIN_PATH to the filter's folder."
            )


def _slices(array: Any) -> Iterator[Array]:
    if not isinstance(array, np.ndarray):
        _load_filters(array)
    return (array[start : start + CHUNK] for start in range(0, len(array), CHUNK))


def _is_table(shape: tuple[int, ...], dtype: Any, options: ReadOptions) -> bool:
    if len(shape) == 1:
        return bool(match_fields(dtype.names or ()))
    return len(shape) == 2 and (shape[1] == 4 or 0 < len(options.order) <= shape[1])


def _time_name(dtype: Any) -> str:
    return (match_fields(dtype.names or ()) or {"t": ""})["t"]


def _table_columns(chunks: Iterator[Array], options: ReadOptions, path: Path) -> Iterator[Columns]:
    order = options.order
    for chunk in filter(len, chunks):
        if fields := match_fields(chunk.dtype.names or ()):
            _refuse_columns(options, path)
            yield {key: chunk[name] for key, name in fields.items()}
        else:
            order = order or infer_order(chunk, str(path))
            yield {key: chunk[:, place] for key, place in places_in(order).items()}


def _refuse_columns(options: ReadOptions, path: Path) -> None:
    taken_options({"columns": options.columns}, (), f"{path}, whose columns have names,")


def _find(
    arrays: Mapping[str, Any], options: ReadOptions, path: Path
) -> tuple[str, str, Iterator[Columns]]:
    """Returns the one recording among arrays named by path: its path, its time's name, its
    chunks."""
    found = {
        k: each for k, each in arrays.items() if _is_table(each.shape or (), each.dtype, options)
    }
    groups: dict[str, list[str]] = {}
    for name, each in arrays.items():
        if len(each.shape or ()) == 1:
            groups.setdefault(name.rpartition("/")[0], []).append(name.rpartition("/")[2])
    found |= {group: fields for group, names in groups.items() if (fields := match_fields(names))}
    wanted = [
        name for name in found if options.dataset is None or name == options.dataset.strip("/")
    ]
    wanted = [name for name in wanted if "event" in name.lower()] or wanted
    if len(wanted) != 1:
        choice = f"Choose one of {sorted(found)[:20]} with --dataset." if found else ""
        raise NeurodeployError(
            f"{path} holds {len(wanted)} recordings: arrays named t, x, y and p, or one table of "
            f"them. {choice or 'Save the events in one of those forms.'}"
        )
    (name,) = wanted
    if not isinstance(table := found[name], dict):
        return name, _time_name(table.dtype), _table_columns(_slices(table), options, path)
    _refuse_columns(options, path)
    parts = {key: arrays[f"{name}/{each}".lstrip("/")] for key, each in found[name].items()}
    if len({len(part) for part in parts.values()}) > 1:
        raise NeurodeployError(f"{path}: t, x, y and p differ in length. Save the events again.")
    chunks = zip(*map(_slices, parts.values()), strict=True)
    return name, found[name]["t"], (dict(zip(parts, chunk, strict=True)) for chunk in chunks)


def _holders(name: str) -> list[str]:
    """Returns the paths that lead to a name, and then the name. Later ones override earlier."""
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts) + 1)]


def _beside(name: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the single values and pairs that are stored beside a recording, or above it."""
    return {
        key.rpartition("/")[2]: each[()]
        for holder in _holders(name)
        for key, each in arrays.items()
        if key.rpartition("/")[0] == holder and each.shape in ((), (1,), (2,))
    }


def _recording(
    chunks: Iterator[Columns], time: str, facts: Mapping[str, Any], options: ReadOptions, path: Path
) -> Recording:
    """Returns a recording with the size, the unit and the start that the file's `facts` state."""
    texts = {key.lower(): _as_text(value) for key, value in facts.items()}
    units = [
        text
        for key, text in texts.items()
        if key in ("unit", "units") or ("unit" in key and field_of(key) == "t")
    ]
    unit = options.time_unit or unit_of(" ".join([time, *units]))
    pack = Packer(str(path), unit, options.subpixel)
    offset_us = np.ravel(facts.get("t_offset", 0))[0].item()  # as in DSEC
    if offset_us != int(offset_us):
        raise NeurodeployError(f"{path} has t_offset = {offset_us}. Save it in whole microseconds.")

    def events() -> Iterator[Array]:
        for chunk in map(pack, chunks):
            chunk["t"] += int(offset_us)
            yield chunk

    return Recording(events(), stated_size("\n".join(map(": ".join, texts.items()))))


def _as_text(value: Any) -> str:
    items = np.ravel(value)[:2].tolist()
    return " ".join(each.decode("latin-1") if type(each) is bytes else str(each) for each in items)
