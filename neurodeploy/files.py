"""Reading and writing files so that a failure names the file and loses nothing."""

from __future__ import annotations

import errno
import hashlib
import io
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from neurodeploy.errors import NeurodeployError

PathLike = str | os.PathLike[str]
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
SIGNATURE = "Written by neurodeploy"  # in generated code and in figures
LEDGER = ".neurodeploy-files"  # in a folder: the digest and name of each file that we wrote there


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise NeurodeployError(f"{str(path)[:60]!r} is no path. Give a str or a pathlib.Path.")
    return Path(os.path.expanduser(path))  # in a notebook, no shell has done that


@contextmanager
def reading(path: PathLike, kind: str) -> Iterator[Path]:
    """Turns whatever a parser raises on a damaged file into one clear error."""
    path = as_path(path)
    if not os.path.isfile(path):
        cause = "is not a file" if os.path.exists(path) else "does not exist"
        raise NeurodeployError(f"{path} {cause}. Give the path of {kind}.")
    if path.stat().st_size == 0:
        raise NeurodeployError(f"{path} is empty. Give the path of {kind}.")
    try:
        yield path
    except (NeurodeployError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # a panic in a Rust decoder is no Exception
        raise NeurodeployError(
            f"{path} cannot be read as {kind} ({type(error).__name__}: {error}). "
            "Check that it is that kind of file, and that it is whole."
        ) from error


@contextmanager
def writing(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path that replaces `path` only once it is complete."""
    target = as_path(path).resolve()
    partial = target.parent.joinpath(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}{target.suffix}")
    try:
        if target.exists() and not target.is_file():
            raise OSError("it is not a regular file")
        partial.touch()
        try:
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())  # some file systems say only now that they are full
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from error


@contextmanager
def writing_from_memory(path: PathLike) -> Iterator[io.BytesIO]:
    """Yields a buffer for writers that a failed write would crash, such as HDF5's and torch's."""
    with writing(path) as partial:
        yield (buffer := io.BytesIO())
        partial.write_bytes(buffer.getvalue())


def check_ours(paths: Iterable[Path], is_ours: Callable[[Path], object]) -> None:
    """Refuses to replace a file whose name the user did not give, unless we wrote it.

    `is_ours` may raise whatever its parser does on somebody else's file.
    """

    def is_foreign(path: Path) -> bool:
        try:
            return not (path.is_file() and is_ours(path))
        except Exception:
            return True

    if others := [path for path in paths if os.path.exists(path) and is_foreign(path)]:
        raise NeurodeployError(
            f"{others[0].parent} has its own {' and '.join(path.name for path in others)}, which "
            "would be lost. Choose another output path, or move what is in the way."
        )


@contextmanager
def filling(
    path: PathLike, names: Sequence[str], is_earlier: Callable[[Path], object]
) -> Iterator[Path]:
    """Yields a folder in which these names are free, or hold just what we wrote under them.

    `is_earlier` recognises our files in a folder that has no ledger of them.
    """
    folder, known = make_folder(path), dict[str, str]()
    if (ledger := folder / LEDGER).is_file():
        lines = ledger.read_text("utf-8", "replace").splitlines()
        known = {name: digest for digest, _, name in (line.partition(" ") for line in lines)}
    paths = [folder / name for name in names]
    listed = known.keys() & names
    check_ours(paths, (lambda p: known.get(p.name) == digest_of(p)) if listed else is_earlier)
    try:
        yield folder
    finally:
        if written := {each.name: digest_of(each) for each in paths if each.is_file()}:
            with writing(ledger) as partial:
                entries = (known | written).items()
                partial.write_text("".join(f"{d} {name}\n" for name, d in entries), "utf-8")


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def cannot_write(path: PathLike, error: OSError) -> NeurodeployError:
    remedy = "Make room on that disk, or choose" if error.errno in NO_ROOM else "Choose"
    return NeurodeployError(
        f"Cannot write {path}: {error.strerror or error}. {remedy} another output path."
    )


def hdf5_member(group: Any, name: str) -> Any:
    """Returns a group's member, unless opening it would read another file."""
    import h5py

    if isinstance(group.get(name, getlink=True), h5py.HardLink):
        member = group[name]
        if not (isinstance(member, h5py.Dataset) and (member.external or member.is_virtual)):
            return member
    raise NeurodeployError(
        f"{group.file.filename}: '{name}' is a link to data stored elsewhere, which is never "
        "followed. Save the file with its data inside."
    )


def make_folder(path: PathLike) -> Path:
    folder = as_path(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NeurodeployError(
            f"Cannot create the folder {path}: {error.strerror}. Choose another output path."
        ) from error
    return folder


def npy_header(file: Any) -> tuple[tuple[int, ...], bool, Any]:
    """Returns an .npy file's shape, whether it is stored by column, and its type."""
    from numpy.lib import format

    old = format.read_magic(file) == (1, 0)
    return (format.read_array_header_1_0 if old else format.read_array_header_2_0)(file)
