"""State dicts as people save them. Nothing that a file names is ever imported or run."""

import pickle
import pickletools
import zipfile
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import safetensors.torch
import torch
from torch import Tensor, nn

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import PathLike, reading
from neurodeploy.support.wording import first_few

_USUAL_PLACES = ("state_dict", "model_state_dict", "model", "net", "module")
# What a run leaves behind: the states of snnTorch and Sinabs, and the counts of the profiler thop.
_LEFTOVERS = ("mem", "syn", "spk", "syn_exc", "syn_inh", "v_mem", "i_syn")
_COUNTS = ("total_ops", "total_params")
# Settings that older versions of snnTorch and PyTorch did not save.
_SETTINGS = ("graded_spikes_factor", "reset_mechanism_val", "num_batches_tracked")
_OLD_NORM, _NEW_NORM = (
    ("{}_g", "{}_v"),
    ("parametrizations.{}.original0", "parametrizations.{}.original1"),
)

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class _Match:
    """How some of a file's tensors fit the model."""

    place: str  # the keys that lead to them, then their prefix
    weights: Tensors  # under the model's names
    lacks: list[str]
    adds: list[str]
    left_out: list[str]


def load_weights(model: nn.Module, path: PathLike) -> list[str]:
    """Returns notes on what was left out, and on what the file does not set."""
    with reading(path, "a PyTorch state dict or a safetensors file") as file:
        saved = safetensors.torch.load_file(file) if file.suffix == ".safetensors" else _load(file)
        found = list(_state_dicts(saved, "", set()))
    if not found:
        raise NeurodeployError(
            f"{path} holds no state dict. A whole pickled model is never loaded, as that could "
            "run code. Save it with torch.save(model.state_dict(), path)."
        )
    learned = {name for name, _ in model.named_parameters(remove_duplicate=False)}
    own = {
        key: each
        for key, each in model.state_dict().items()
        if key in learned or _last(key) not in _LEFTOVERS + _COUNTS
    }
    needed = {key for key in own if key in learned or _last(key) not in _SETTINGS}
    matches = [
        _match(place, tensors, prefix, own, needed)
        for place, tensors in found
        for prefix in _prefixes(tensors, own)
    ]
    chosen = _choose(matches, path, model)
    try:
        model.load_state_dict(chosen.weights, strict=False)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise NeurodeployError(
            f"{path} does not fit: {cause} Build the model as it was trained."
        ) from error
    unset = sorted(own.keys() - chosen.weights.keys())
    told = {
        "These are no weights of the model, and were left out": sorted(chosen.left_out),
        "These are not saved, so the module's own values hold": unset,
    }
    return [f"{Path(path).name}: {what}: {first_few(keys)}." for what, keys in told.items() if keys]


def _load(file: Path) -> Any:
    """Loads with PyTorch's restricted unpickler, and an empty stand-in for each other class."""
    stand_ins: list[Any] = [(_stand_in(name), name) for name in _named_in(file)]
    try:
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(file, "cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        cause = "holds more than tensors and plain values"
        if "zipfile format" in str(error):  # Newer versions of PyTorch do not restrict it.
            cause = "has the format from before PyTorch 1.6"
        raise NeurodeployError(
            f"{file} {cause}, and loading that could run code. Save it with "
            "torch.save(model.state_dict(), path)."
        ) from error


def _named_in(file: Path) -> set[str]:
    """Returns the classes and functions that the file asks for, read without unpickling it."""
    with ExitStack() as stack:
        streams: list[IO[bytes]]
        if zipfile.is_zipfile(file):
            archive = stack.enter_context(zipfile.ZipFile(file))
            names = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            streams = [stack.enter_context(archive.open(name)) for name in names]
        else:  # before PyTorch 1.6: three pickles of header, then the content
            streams = [stack.enter_context(file.open("rb"))] * 4
        pairs = {
            tuple(str(argument).split(" ", 1))
            for stream in streams
            for code, argument, _ in pickletools.genops(stream)
            if code.name == "GLOBAL"
        }
    # PyTorch's pickles keep the names of Python 2.
    return {".".join(NAME_MAPPING.get((m, n), (IMPORT_MAPPING.get(m, m), n))) for m, n in pairs}


class _Ignored:
    def __init__(self, *arguments: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


class _AnyMapping:
    """A state dict may lie in a dictionary of any class, so its items are kept."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


def _stand_in(name: str) -> Any:
    if name == "collections.deque":
        return lambda *arguments: []
    return _Ignored if name.split(".")[0] in ("numpy", "random", "pandas") else _AnyMapping


def _state_dicts(saved: Any, place: str, seen: set[int]) -> Iterator[tuple[str, Tensors]]:
    if not isinstance(saved, Mapping | list | tuple) or id(saved) in seen:
        return
    seen.add(id(saved))
    items = list(saved.items() if isinstance(saved, Mapping) else enumerate(saved))
    tensors = {key: each for key, each in items if isinstance(key, str) and torch.is_tensor(each)}
    if tensors:
        yield place, tensors
    for key, each in items:
        yield from _state_dicts(each, f"{place}{key}.", seen)


def _prefixes(tensors: Tensors, own: Tensors) -> set[str]:
    """Returns the prefixes that DataParallel, torch.compile or Lightning may give the names."""
    # Up to the underscore, so that weight_orig and weight_g start like weight.
    starts = {key.split(".")[0].split("_")[0] for key in own}
    found = {""}
    for key in tensors:
        parts = key.split(".")
        ends = [end for end in range(1, len(parts)) if parts[end].split("_")[0] in starts]
        found.update(".".join(parts[:end]) + "." for end in ends)
    return found


def _match(place: str, tensors: Tensors, prefix: str, own: Tensors, needed: set[str]) -> _Match:
    inside = {key[len(prefix) :]: each for key, each in tensors.items() if key.startswith(prefix)}
    inside = _in_own_form(inside, own)
    extra = inside.keys() - own.keys()
    outside = [key for key in tensors if not key.startswith(prefix)]
    return _Match(
        (place + prefix).rstrip("."),
        {key: each for key, each in inside.items() if key in own},
        sorted(needed - inside.keys()),
        sorted(key for key in extra if _last(key) not in _LEFTOVERS + _COUNTS + _SETTINGS),
        outside + [prefix + key for key in extra if _last(key) not in _LEFTOVERS],
    )


def _in_own_form(saved: Tensors, own: Tensors) -> Tensors:
    """Returns the weights in the model's form. Pruning and weight norm store two tensors."""
    saved = dict(saved)
    plain = {
        key.replace("parametrizations.", "").removesuffix(ending)
        for key in saved.keys() - own.keys()
        for ending in ("", "_orig", "_g", ".original0")
    }
    for key in plain:
        module, dot, name = key.rpartition(".")
        pruned, old, new = (
            [module + dot + each.format(name) for each in form]
            for form in (("{}_orig", "{}_mask"), _OLD_NORM, _NEW_NORM)
        )
        if set(pruned) <= saved.keys() and key in own:
            saved[key] = saved.pop(pruned[0]) * saved.pop(pruned[1])
        elif key in saved and set(pruned) <= own.keys():
            saved[pruned[1]], saved[pruned[0]] = torch.ones_like(saved[key]), saved.pop(key)
        for form, other in (old, new), (new, old):
            if set(form) <= saved.keys() and set(other) <= own.keys():
                saved |= {to: saved.pop(of) for of, to in zip(form, other, strict=True)}
            elif set(form) <= saved.keys() and key in own:
                length, direction = (saved.pop(each) for each in form)
                saved[key] = (
                    direction * length / direction.square().sum_to_size(length.shape).sqrt()
                )
    return saved


def _choose(matches: list[_Match], path: PathLike, model: nn.Module) -> _Match:
    fitting = [each for each in matches if not (each.lacks or each.adds)]
    usual = [each for each in fitting if set(each.place.split(".")) <= set(_USUAL_PLACES)]
    if not fitting:
        nearest = max(matches, key=lambda each: (len(each.weights), -len(each.place)))
        faults = {"lacks": nearest.lacks, "adds": nearest.adds}
        listed = " and ".join(f"{what} {first_few(keys)}" for what, keys in faults.items() if keys)
        raise NeurodeployError(
            f"{path} does not fit {type(model).__name__}: it {listed}. Build the model as it was "
            "trained."
        )
    first, *others = usual or fitting
    for other in others:
        same = other.weights.keys() == first.weights.keys()
        if not (same and all(torch.equal(v, other.weights[k]) for k, v in first.weights.items())):
            places = sorted(each.place for each in usual or fitting)
            raise NeurodeployError(
                f"{path} holds the weights {places}. Save the one to deploy alone."
            )
    return first


def _last(key: str) -> str:
    return key.rpartition(".")[2]
