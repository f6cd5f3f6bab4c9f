"""Every back end and export. The code of each is imported only when it is needed."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from neurodeploy.errors import NeurodeployError, check_choice

ENGINE = "neurodeploy.sim.engine:Engine"


@dataclass(frozen=True)
class Backend:
    runner: str = ""  # a class (graph), whose run(x, watch, threads) gives a Trace
    session: str = ""  # or a subclass of targets.session.Session, which can stream too
    export: str = ""  # a function (compiled, path, **options) that returns notes for the user
    options: tuple[str, ...] = ()  # of the export
    obstacles: str = ""  # a function (graph) that lists what the back end refuses
    verdict: str = ""  # a function (compiled, **options): where the export stands on a Loihi 2
    counts_overflows: bool = False  # for the others, the simulator runs beside them
    floats: bool = False  # it runs the Network, from before quantization

    @property
    def is_engine(self) -> bool:
        return self.runner == ENGINE

    def can(self, job: str) -> bool:
        return bool(
            {
                "run": self.runner or self.session,
                "validate": (self.runner or self.session) and not self.floats,
                "stream": self.session or self.is_engine,
                "export": self.export,
            }[job]
        )

    def refusals(self, graph: Any) -> list[str]:
        return resolve_name(self.obstacles)(graph) if self.obstacles else []


BACKENDS = {
    "sim": Backend(ENGINE, counts_overflows=True),
    "reference": Backend("neurodeploy.sim.reference:Runner", counts_overflows=True),
    "nir": Backend(export="neurodeploy.frontend.nir.exporter:write_nir"),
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
        "neurodeploy.targets.onnx.export:OnnxRunner",
        export="neurodeploy.targets.onnx.export:write_onnx",
        options=("step", "sample_steps"),
    ),
    "c": Backend(
        session="neurodeploy.targets.c.session:CSession",
        export="neurodeploy.targets.c.export:write_folder",
        options=("name", "sample_steps"),
    ),
    "float": Backend(ENGINE, counts_overflows=True, floats=True),
}


def names(job: str) -> list[str]:
    """Of those that can "run", "validate", "stream" or "export"."""
    return [name for name, backend in BACKENDS.items() if backend.can(job)]


def choose(name: str, job: str) -> Backend:
    if job == "stream" and name in names("run") and name not in names(job):
        raise NeurodeployError(
            f"The back end '{name}' cannot stream. Choose {', '.join(names(job))}."
        )
    check_choice(name, "--format" if job == "export" else "--backend", names(job))
    return BACKENDS[name]
