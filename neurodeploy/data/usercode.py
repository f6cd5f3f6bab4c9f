"""`file.py:name`: an object from the user's own Python file, which is run as an import would."""

import importlib.util
import random
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import as_path

USER_MODULES: set[str] = set()  # the files that were run, and those beside them that they imported


def is_reference(text: Any) -> bool:
    return isinstance(text, str | Path) and (".py:" in str(text) or str(text).endswith(".py"))


@contextmanager
def users_code(reference: str) -> Iterator[None]:
    """Gives the errors of the user's code their line, and keeps its prints out of our --json."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except NeurodeployError:
        raise
    except (Exception, SystemExit) as error:
        file = str(as_path(reference.rpartition(":")[0]).resolve())
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
        where = f", line {lines[-1]}," if lines else ""
        raise NeurodeployError(
            f"{reference}{where} raised {type(error).__name__}: {error}"
        ) from error


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds every shuffle and random transform, and then puts the user's generators back."""
    import numpy as np  # not above, since `--help` imports this module

    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
            torch.default_generator.manual_seed(seed)
        yield


def load_object(reference: str, call: bool = True) -> Any:
    """Returns what `file.py:name` names. A class or a function is called without arguments."""
    file, _, name = reference.rpartition(":")
    path = as_path(file).resolve()
    if not path.is_file() or not name.isidentifier():
        raise NeurodeployError(f"'{reference}' names no file and object. Write it as model.py:Net.")
    known = set(sys.modules)
    spec = importlib.util.spec_from_file_location(f"_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))  # for the files beside it
    try:
        with users_code(reference):
            spec.loader.exec_module(module)
            if not hasattr(module, name):
                raise NeurodeployError(
                    f"{file} defines no '{name}'. Check the name after the colon."
                )
            found = getattr(module, name)
            builds = isinstance(found, type) or (callable(found) and not hasattr(found, "forward"))
            return (
                found()
                if call and builds and (isinstance(found, type) or not hasattr(found, "__len__"))
                else found
            )
    finally:
        sys.path.remove(str(path.parent))
        USER_MODULES.add(spec.name)
        USER_MODULES.update(each for each in sys.modules.keys() - known if _is_beside(each, path))


def _is_beside(name: str, path: Path) -> bool:
    places = (path.parent / f"{name}.py", path.parent / name / "__init__.py")
    return getattr(sys.modules[name], "__file__", None) in [str(each) for each in places]
