"""State dicts as people save them. Nothing in the file is ever run."""

import pickle
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import nn

from neurodeploy.errors import NeurodeployError
from neurodeploy.files import PathLike, reading

_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "net")
_STATES = ("mem", "syn", "spk", "syn_exc", "syn_inh")  # older snnTorch saved these too


def load_weights(model: nn.Module, path: PathLike) -> None:
    with reading(path, "a PyTorch state dict or a safetensors file") as file:
        try:
            if file.suffix == ".safetensors":
                saved = safetensors.torch.load_file(file)
            else:
                saved = torch.load(file, "cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise NeurodeployError(
                f"{path} holds more than tensors and plain values, and loading that could run "
                "code. Save it with torch.save(model.state_dict(), path)."
            ) from error
    own = model.state_dict()
    candidates = {key: _without_prefix(each, own) for key, each in _state_dicts(saved, "").items()}
    fitting = {key: each for key, each in candidates.items() if each.keys() == own.keys()}
    chosen = [key for key in fitting if key in _USUAL_KEYS] or list(fitting)
    if len(chosen) > 1:
        raise NeurodeployError(f"{path} holds the weights {chosen}. Save the one to deploy alone.")
    if not chosen:
        nearest = max(
            candidates.values(), key=lambda each: len(each.keys() & own.keys()), default={}
        )
        raise NeurodeployError(
            f"{path} does not fit {type(model).__name__}: it lacks "
            f"{sorted(own.keys() - nearest.keys())[:6]} and adds "
            f"{sorted(nearest.keys() - own.keys())[:6]}. Build the model as it was trained."
        )
    try:
        model.load_state_dict(fitting[chosen[0]])
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise NeurodeployError(
            f"{path} does not fit: {cause} Build the model as it was trained."
        ) from error


def _state_dicts(saved: Any, key: str) -> dict[str, dict[str, torch.Tensor]]:
    if not isinstance(saved, Mapping):
        return {}
    tensors = {str(name): each for name, each in saved.items() if isinstance(each, torch.Tensor)}
    found = {key: tensors} if tensors else {}
    for name, each in saved.items():
        found |= _state_dicts(each, f"{key}.{name}".lstrip("."))
    return found


def _without_prefix(
    weights: dict[str, torch.Tensor], own: Mapping[str, Any]
) -> dict[str, torch.Tensor]:
    """Undo what DataParallel, torch.compile or a Lightning module put before every name."""
    weights = {k: v for k, v in weights.items() if k in own or k.rpartition(".")[2] not in _STATES}
    while not weights.keys() <= own.keys() and len({key.partition(".")[0] for key in weights}) == 1:
        if not all("." in key for key in weights):
            break
        weights = {key.partition(".")[2]: each for key, each in weights.items()}
    return weights
