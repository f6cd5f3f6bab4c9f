"""Every back end and export. The code of each is imported only when it is needed."""

from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from neurodeploy.errors import NeurodeployError, check_choice

if TYPE_CHECKING:  # The command line reads this table, and must not wait for Numba.
    from neurodeploy.sim.session import Session

_imported = cache(resolve_name)  # Looking a name up takes a tenth of the shortest run.
SIMULATOR = "neurodeploy.sim.session:Simulator"


@dataclass(frozen=True)
class Backend:
    session: str = ""  # a subclass of sim.session.Session
    streams: bool = True  # whether that can be fed step by step
    export: str = ""  # a function (program, path, **options) that returns notes for the user
    options: tuple[str, ...] = ()  # of the export
    obstacles: str = ""  # a function (graph) that lists what the back end refuses
    verdict: str = ""  # a function (program, **options): where the export stands on its chip
    floats: bool = False  # whether it runs the user's own model, from before quantization

    def can(self, job: str) -> bool:
        runs = bool(self.session)
        jobs = {"run": runs, "validate": runs and not self.floats, "stream": runs and self.streams}
        return jobs.get(job, bool(self.export))

    def refusals(self, graph: Any) -> list[str]:
        return resolve_name(self.obstacles)(graph) if self.obstacles else []


BACKENDS = {
    "sim": Backend(SIMULATOR),
    "reference": Backend("neurodeploy.sim.session:Reference", streams=False),
    "nir": Backend(export="neurodeploy.targets.nir.export:write_nir"),
    "lava": Backend(
        session="neurodeploy.targets.lava.session:LavaSession",
        export="neurodeploy.targets.lava.export:write_folder",
        options=("convolutions", "sample_steps"),
        verdict="neurodeploy.targets.lava.export:verdict",
        obstacles="neurodeploy.targets.lava.netlist:obstacles",
    ),
    "netx": Backend(
        session="neurodeploy.targets.netx.export:NetxSession",
        export="neurodeploy.targets.netx.export:write_netx",
        options=("sample_steps",),
        verdict="neurodeploy.targets.netx.export:verdict",
        obstacles="neurodeploy.targets.netx.export:obstacles",
    ),
    "onnx": Backend(
        session="neurodeploy.targets.onnx.export:OnnxSession",
        streams=False,
        export="neurodeploy.targets.onnx.export:write_onnx",
        options=("step", "sample_steps"),
    ),
    "c": Backend(
        session="neurodeploy.targets.c.session:CSession",
        export="neurodeploy.targets.c.export:write_folder",
        options=("name", "sample_steps"),
    ),
    "verilog": Backend(
        session="neurodeploy.targets.verilog.session:VerilogSession",
        export="neurodeploy.targets.verilog.export:write_folder",
        options=("name", "sample_steps"),
    ),
    "float": Backend(SIMULATOR, floats=True),
}


def names(job: str) -> list[str]:
    """Returns the back ends that can "run", "validate", "stream" or "export"."""
    return [name for name, backend in BACKENDS.items() if backend.can(job)]


def choose(name: str, job: str) -> Backend:
    if job == "stream" and name in names("run") and name not in names(job):
        raise NeurodeployError(
            f"The back end '{name}' cannot stream. Choose {', '.join(names(job))}."
        )
    check_choice(name, "--format" if job == "export" else "--backend", names(job))
    return BACKENDS[name]


def session_of(name: str, job: str = "run") -> "type[Session]":
    return _imported(choose(name, job).session)
