"""A netx file, loaded by lava-dl's own loader, with the ports that `serve.py` expects."""

from __future__ import annotations

import json
import sys
import types
from pathlib import Path
from typing import Any

from lava.proc.io.reset import Reset


def import_loader() -> Any:
    """Imports netx's loader without SLAYER and PyTorch, which only unused neurons need."""
    for name in "slayer", "slayer.neuron", "slayer.neuron.rf", "netx.sequential_modules":
        module: Any = types.ModuleType(f"lava.lib.dl.{name}")
        module.__file__, module.neuron_params = __file__, None
        sys.modules[module.__name__] = module
    from lava.lib.dl.netx import hdf5

    return hdf5


class Loaded:
    def __init__(self, path: str, period: int) -> None:
        described = json.loads(Path(path + ".json").read_text())
        arguments = described["loader"] | ({"reset_interval": period} if period else {})
        self.net = import_loader().Network(net_config=path, **arguments)
        self.inp = self.net.inp
        self.models: dict[Any, type] = {}
        self.signals = [dict(each, at=self._place(**each)) for each in described["outputs"]]
        for index in described["clear_between_samples"]:
            clear = Reset(interval=arguments["reset_interval"], offset=index)
            clear.connect_var(self.net.layers[index].synapse_rec.a_buff)

    def _place(self, layer: int, reads: str, **rest: Any) -> Any:
        return getattr(self.net.layers[layer].neuron, "s_out" if reads == "spikes" else reads)
